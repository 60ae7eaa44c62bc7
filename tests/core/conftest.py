import pytest

import opsgate_homelab
from tests.core.notes_plugin import plugin


@pytest.fixture
def make_notes(make_gateway):
    return lambda config=None, **options: make_gateway(config, plugins=[opsgate_homelab.plugin, plugin], **options)


@pytest.fixture
def notes(make_notes):
    return make_notes()


@pytest.fixture
def note(home):
    path = home / "note.txt"
    path.write_text("one")
    return path
