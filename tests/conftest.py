import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "opsgate.testing",
    "tests.support.lab",
    "tests.support.containers",
    "tests.support.speed",
    "tests.support.sshd",
]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_home(home):
    """No test meets the user's own home."""
