import pytest

from tests.homelab.compose.stacks import Project


@pytest.fixture
def project(docker, lab):
    """`project("shop")`, in a folder of that name. All of it is removed after the test."""
    hosts = set()

    def make(word, host=None, folder=None):
        hosts.add(host or lab.one)
        docker("--version", host=host)  # so that the host is cleared
        return Project(docker, word, host or lab.one, folder)

    yield make
    for host in hosts:
        lab.sh(host, f"rm -rf /home/ops/{docker.prefix}")


@pytest.fixture
def ops(make_gateway, lab):
    return make_gateway(lab.config())
