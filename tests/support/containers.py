"""Containers, images, networks and volumes on a lab host, removed after the test: the `docker` fixture."""

import json
import secrets
import shlex

import pytest

from tests.support.lab import IMAGE

_CLEAR = """
docker ps -aqf name={prefix} | xargs -r docker rm -fv
docker network ls -qf name={prefix} | xargs -r docker network rm
docker volume ls -qf name={prefix} | xargs -r docker volume rm
docker images -aqf label={prefix} | uniq | xargs -r docker rmi -f
"""


class Docker:
    """Drives `docker` as root on a lab host; by default, the first. Whatever has a name from `name` is removed."""

    def __init__(self, lab):
        self.lab = lab
        self.prefix = f"t{secrets.token_hex(4)}"
        self._used = set()

    def name(self, word):
        return f"{self.prefix}-{word}"

    def __call__(self, arguments, *, host=None, **options):
        """`docker("network create x")` returns what that printed."""
        self._used.add(host or self.lab.one)
        return self.lab.sh(host or self.lab.one, f"docker {arguments}", **options).strip()

    def run(self, word, options="", script="exec sleep 9999", *, image=IMAGE, host=None, wait=False):
        """Start a container that stops at once when asked, and return its name. `script=None` runs the image's own."""
        command = f"sh -c {shlex.quote(script)}" if script else ""
        name = self.name(word)
        self(f"run -d --init --name {name} {options} {image} {command}", host=host)
        if wait:
            self(f"wait {name}", host=host)
        return name

    def inspect(self, name, *, host=None):
        return json.loads(self(f"inspect {name}", host=host))[0]

    def build(self, word, *instructions, host=None, push=True):
        """The name of a new image in the registry: busybox with these Dockerfile lines (no RUN or COPY)."""
        image, seed = f"localhost:5000/{self.name(word)}:latest", self.name("seed")
        changes = " ".join(f"-c {shlex.quote(line)}" for line in (f"LABEL {self.prefix}=1", *instructions))
        steps = f"create --name {seed} {IMAGE} sh && docker commit {changes} {seed} {image} && docker rm {seed}"
        if push:
            steps += f" && docker push {image}"
        self(steps, host=host)
        return image

    def clear(self):
        for host in self._used:
            self.lab.sh(host, _CLEAR.format(prefix=self.prefix), check=False)


@pytest.fixture
def docker(lab):
    made = Docker(lab)
    yield made
    made.clear()
