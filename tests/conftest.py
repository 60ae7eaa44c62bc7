import logging
from logging.handlers import BufferingHandler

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


def pytest_configure(config):
    config.addinivalue_line("markers", "unplanned: a change in this test is meant to end otherwise than its plan said")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A change that did not go as planned fails its test."""
    handler, log = BufferingHandler(10_000), logging.getLogger("opsgate.compare")
    log.addHandler(handler)
    try:
        result = yield
    finally:
        log.removeHandler(handler)
    if handler.buffer and not item.get_closest_marker("unplanned"):
        pytest.fail("\n".join(record.getMessage() for record in handler.buffer), pytrace=False)
    return result
