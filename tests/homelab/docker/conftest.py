from types import SimpleNamespace

import pytest

from tests.support.lab import IMAGE


@pytest.fixture
def one(lab, make_gateway):
    """A gateway for the first lab host alone."""
    return make_gateway(lab.config(lab.one))


@pytest.fixture
def both(lab, make_gateway):
    return make_gateway(lab.config())


@pytest.fixture
def start_unit(lab, docker):
    """`start_unit(name, command, *options)` runs a service on the first lab host until the test ends.

    Its files belong in `start_unit.folder`, which is on a filesystem that can hold image layers.
    """
    folder, units = f"/var/lib/docker/{docker.prefix}", []
    lab.sh(lab.one, f"mkdir {folder}")

    def start(name, command, *options):
        units.append(docker.name(name))
        lab.sh(lab.one, f"systemd-run --collect --unit {units[-1]} {' '.join(options)} {command}")
        return units[-1]

    start.folder = folder
    yield start
    for unit in units:
        lab.sh(lab.one, f"systemctl stop {unit}.socket {unit}.service", check=False)
    lab.sh(lab.one, f"findmnt -rno TARGET | grep ^{folder} | sort -r | xargs -r umount; rm -rf {folder}")


@pytest.fixture
def start_engine(docker, start_unit):
    """A second Docker engine, listening at a socket or port. Its own network keeps it off the first one's bridge."""

    def start(listen, flags=""):
        folder, name = start_unit.folder, docker.prefix
        places = f"--data-root {folder}/data --exec-root {folder}/run --pidfile {folder}/pid"
        command = f"dockerd -H fd:// {places} --containerd-namespace {name} --iptables=false --bridge none {flags}"
        socket = [f"--socket-property={setting}" for setting in (f"ListenStream={listen}", "SocketGroup=docker")]
        return start_unit("engine", command, "-p PrivateNetwork=yes -p PrivateMounts=no", *socket)

    return start


@pytest.fixture
def spare(lab, docker, start_engine, make_gateway):
    """An engine that holds only busybox, for tests that prune or restart one: its `gateway`, `sh` and `unit`."""
    socket = f"/run/{docker.prefix}.sock"
    unit = start_engine(socket)
    docker(f"save {IMAGE} | docker -H unix://{socket} load")

    def run(script):
        return lab.sh(lab.one, f"set -e; export DOCKER_HOST=unix://{socket}; {script}").strip()

    yield SimpleNamespace(gateway=make_gateway(lab.config({"name": lab.one, "docker": socket})), sh=run, unit=unit)
    lab.sh(lab.one, f"export DOCKER_HOST=unix://{socket}; docker ps -aq | xargs -r docker rm -f", check=False)
