import json
import socketserver
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.homelab.compose.conftest import project
from tests.support.lab import IMAGE

__all__ = ["project"]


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


class FakeEngine(socketserver.ThreadingUnixStreamServer):
    """Just enough of Docker's API: one container that is called `name`, with a log that never ends."""

    daemon_threads = True

    def __init__(self, path, name):
        super().__init__(path, FakeEngineHandler)
        self.path = path
        self.name = name
        self.labels = {}
        self.headers = {}
        """Those of the latest request for each path."""
        self.not_found = []
        """Messages, each of which answers one request for /system/df with a 404."""


class FakeEngineHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):  # the client left
            super().handle()

    def do_GET(self):
        path = urlsplit(self.path).path.removeprefix("/v1.45")
        self.server.headers[path] = self.headers
        refusal = self.server.not_found.pop() if path == "/system/df" and self.server.not_found else None
        self.send_response_only(404 if refusal else 200)
        self.send_header("Api-Version", "1.45")
        if path.endswith("/logs"):
            self.end_headers()
            while True:
                self.wfile.write(b"2025-01-31T03:00:00Z a line\n" * 20)
                time.sleep(0.001)
        container = {"Id": "0" * 64, "Names": [f"/{self.server.name}"], "Labels": self.server.labels}
        answers = {"/version": {"Version": "26.0", "ApiVersion": "1.45"}, "/containers/json": [container]}
        body = json.dumps({"message": refusal} if refusal else answers.get(path, {})).encode()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def fake_engine():
    """`fake_engine(name)` serves a `FakeEngine` on a socket of its own until the test ends."""
    engines = []
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def start(name):
            engine = FakeEngine(f"{folder}/{name}.sock", name)
            threading.Thread(target=engine.serve_forever, args=(0.01,), daemon=True).start()
            engines.append(engine)
            return engine

        yield start
        for engine in engines:
            engine.shutdown()
            engine.server_close()
