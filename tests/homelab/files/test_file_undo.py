"""An undo, and the putting back after a failed check, take back only their own change."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsgate import merge_text

LINES = [f"line {number}\n" for number in range(12)]


def edited(lines, numbers, word):
    return [f"{word} {number}\n" if number in numbers else line for number, line in enumerate(lines)]


@given(st.sets(st.integers(0, 11)), st.sets(st.integers(0, 11)))
def test_edits_merge_unless_they_share_a_line(ours, theirs):
    sides = (LINES, edited(LINES, ours, "ours"), edited(LINES, theirs, "theirs"))
    merged = merge_text(*("".join(side).encode() for side in sides))
    assert merged == (None if ours & theirs else "".join(edited(sides[1], theirs, "theirs")).encode())


@given(st.lists(st.binary(max_size=3), max_size=6).map(b"\n".join), st.binary(max_size=20))
def test_a_merge_with_one_unchanged_side_is_the_other(base, other):
    assert merge_text(base, base, other) == merge_text(base, other, base) == other


@pytest.mark.parametrize("seed", range(12))
async def test_an_undo_keeps_unrelated_work_and_asks_nobody(here, seed):
    choose = random.Random(seed)
    path, own = here.put("app/conf", "".join(LINES), 0o644), choose.randrange(12)
    if choose.random() < 0.5:
        done = await here.ok("edit", "app/conf", old=LINES[own], new=f"changed {own}\n")
    else:
        files = [
            {"path": "conf", "content": "".join(edited(LINES, {own}, "changed"))},
            {"path": "new/made", "content": "made\n"},
        ]
        done = await here.ok("write", "app", files=files)

    others = set(choose.sample([number for number in range(12) if number != own], choose.randint(0, 4)))
    head, tail, mode = choose.choice(["", "first\n"]), choose.choice(["", "last\n"]), choose.choice([0o644, 0o600])
    head, tail = "" if own == 0 else head, "" if own == 11 else tail  # or it could be read as part of that line's edit
    here.put("app/conf", head + "".join(edited(edited(LINES, {own}, "changed"), others, "later")) + tail, mode)
    neighbour = here.put(choose.choice(["app/beside", "app/new/beside"]), "later\n")

    undone = await here.gateway.call("gateway.undo.apply", id=done["undo"])
    assert not undone.is_error, undone.text
    assert path.read_text() == head + "".join(edited(LINES, others, "later")) + tail
    assert path.stat().st_mode & 0o777 == mode
    assert neighbour.read_text() == "later\n" and not (here.home / "app/new/made").exists()


@pytest.mark.parametrize("action", ["edit", "write", "remove", "create"])
async def test_an_undo_over_later_work_asks_and_can_itself_be_undone(box, action):
    path = box.home / "conf" if action == "create" else box.put("conf", "".join(LINES))
    arguments = {"edit": {"old": LINES[3], "new": "changed\n"}, "remove": {}}.get(action, {"content": "changed\n"})
    done = await box.ok("write" if action == "create" else action, "conf", **arguments)
    later = "".join(edited(LINES, {3}, "later"))
    path.write_text(later)

    asked = await box.gateway.call("gateway.undo.apply", id=done["undo"])
    assert f"Later work on {path} overlaps" in asked.question.text and path.read_text() == later
    undone = await box.undo(done)
    assert not path.exists() if action == "create" else path.read_text() == "".join(LINES)
    await box.undo(undone)
    assert path.read_text() == later


@pytest.mark.parametrize("passes", [True, False])
async def test_an_edit_saved_while_validate_runs_survives(box, passes):
    path = box.put("conf", "".join(LINES))
    validate = f"sh -c 'echo meanwhile >>conf; exit {0 if passes else 1}'"
    change = {"old": LINES[3], "new": "changed\n", "validate": validate}
    if passes:
        done = await box.ok("edit", "conf", **change)
        assert not (await box.gateway.call("gateway.undo.apply", id=done["undo"])).is_error
    else:
        assert "made meanwhile was kept" in (await box.fails("edit", "failed", "conf", **change))["error"]["message"]
    assert path.read_text() == "".join(LINES) + "meanwhile\n"


async def test_a_failed_validate_does_not_put_back_over_an_edit_to_the_same_line(box):
    path = box.put("conf", "one\n")
    failed = await box.fails("edit", "failed", "conf", old="one", new="two", validate="sh -c 'echo 3 >conf; exit 1'")
    assert "was not put back" in failed["error"]["message"] and path.read_text() == "3\n"
