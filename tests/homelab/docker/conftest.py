import pytest


@pytest.fixture
def one(lab, make_gateway):
    """A gateway for the first lab host alone."""
    return make_gateway(lab.config(lab.one))


@pytest.fixture
def both(lab, make_gateway):
    return make_gateway(lab.config())
