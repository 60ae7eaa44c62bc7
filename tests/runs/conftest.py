import pytest

from tests.core.conftest import make_notes, note, notes  # noqa: F401
from tests.homelab.compose.conftest import ops, project  # noqa: F401
from tests.server.serving import notes_path


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Gateways in other processes have the notes plugin too."""
    monkeypatch.setenv("PYTHONPATH", notes_path(tmp_path))
