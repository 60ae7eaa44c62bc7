"""The lab's hosts, for tests that use the `lab` fixture. They run only with --lab."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "lab" / "lab"
IMAGE = "localhost:5000/busybox:1"
# Found on import, before any test has moved the home folder.
FOLDER = Path(
    os.environ.get("LAB_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opsgate-lab")
)


def pytest_addoption(parser):
    parser.addoption("--lab", action="store_true", help="also run the tests that need the lab (tests/lab/lab up 3)")
    parser.addoption("--lab-hosts", default=os.environ.get("LAB_HOSTS", "lab1,lab2"), help="the two hosts to use")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("lab")
        if item.get_closest_marker("lab") and not config.getoption("--lab"):
            item.add_marker(pytest.mark.skip(reason="needs the lab: add --lab"))


class Lab:
    """`one` and `two` are host names."""

    def __init__(self, names):
        self.names = names
        self.one, self.two = names[0], names[-1]
        self.folder = FOLDER
        self.ssh_config = self.folder / "ssh_config"
        self._env = {**os.environ, "LAB_DIR": str(self.folder)}

    def config(self, *hosts, **sections):
        """A gateway's config for these hosts (names or entries); by default, for both."""
        return {
            "hosts": list(hosts or self.names),
            "plugins": {"homelab": {"ssh_config": str(self.ssh_config)}},
            **sections,
        }

    def sh(self, host, script, *, user="root", stdin=None, check=True):
        """Run a script on a host without SSH, and return what it printed."""
        as_user = [] if user == "root" else ["runuser", "-l", user, "-c"]
        return self.control("sh", host, *(as_user or ["sh", "-c"]), script, stdin=stdin, check=check)

    def control(self, *words, stdin=None, check=True):
        """`freeze HOST`, `thaw HOST` or `cut HOST`."""
        data = stdin.encode() if isinstance(stdin, str) else stdin or b""
        done = subprocess.run([SCRIPT, *words], input=data, capture_output=True, env=self._env, timeout=300)
        assert not (check and done.returncode), f"{words}: {done.stdout!r} {done.stderr!r}"
        return done.stdout.decode(errors="replace")


@pytest.fixture(scope="session")
def lab(request):
    found = Lab(request.config.getoption("--lab-hosts").split(","))
    for name in found.names:
        if found.sh(name, "echo up", check=False) != "up\n":
            pytest.fail(f"{name} is not running; start the lab with: tests/lab/lab up 3", pytrace=False)
    return found
