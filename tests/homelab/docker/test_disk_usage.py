"""Measuring an engine's disk use while it removes layers. A real engine loses that race only now and then."""

import pytest

VANISHED = "NotFound: snapshot kmk1ofzaeiai2biqalvwbi2ju-view does not exist: not found"
"""Recorded from Docker 28 with the containerd image store, just after a build."""


@pytest.fixture
def engine(fake_engine):
    return fake_engine("web")


@pytest.fixture
def gateway(make_gateway, engine):
    return make_gateway({"hosts": [{"name": "local", "docker": engine.path}]})


async def test_a_layer_that_goes_meanwhile_is_no_failure(gateway, engine):
    engine.not_found = [VANISHED] * 2
    assert len((await gateway.ok("flux.docker.df"))["items"]) == 4
    assert not engine.not_found


async def test_a_layer_that_stays_missing_is_reported_in_the_engines_words(gateway, engine):
    engine.not_found = [VANISHED] * 100
    error = (await gateway.fails("flux.docker.df", "failed"))["error"]
    assert VANISHED in error["message"] and "Try again" in error["hint"]
