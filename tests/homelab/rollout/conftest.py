from tests.homelab.compose.conftest import ops, project

__all__ = ["ops", "project"]
