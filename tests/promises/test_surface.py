"""A program written against a release keeps working: nothing leaves surface.txt."""

import pytest

from scripts import surface


def test_nothing_that_was_released_is_gone():
    recorded = surface.recorded()
    assert len(recorded) > 3000
    assert surface.broken(recorded, surface.current()) == [], "Put it back: programs rely on it."


def test_every_addition_is_recorded():
    changed = sorted(surface.current() ^ surface.recorded())
    assert changed == [], "If this is meant to be public for good, record it: ./run python scripts/surface.py"


@pytest.mark.parametrize(
    ("new", "faults"),
    [
        ({"action a", "shape x y"}, []),
        ({"action a", "action a requires p", "shape x y z", "action b", "action b requires q"}, []),
        ({"shape x y"}, ["gone: action a"]),
        ({"action a", "shape x"}, ["gone: shape x y"]),
        ({"action a", "action a requires q", "shape x y"}, ["newly required: action a requires q"]),
    ],
)
def test_what_counts_as_a_break(new, faults):
    assert surface.broken({"action a", "action a requires p", "shape x y"}, new) == faults
