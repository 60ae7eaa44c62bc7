import pytest

from tests.homelab.backup.sites import Site
from tests.homelab.compose.conftest import project

__all__ = ["project"]


@pytest.fixture
def site(lab, docker, project, make_gateway):
    made = Site(lab, docker, project, make_gateway)
    yield made
    made.clear()
