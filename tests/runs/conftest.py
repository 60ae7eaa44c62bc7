from tests.core.conftest import make_notes, note, notes  # noqa: F401
from tests.homelab.compose.conftest import ops, project  # noqa: F401
