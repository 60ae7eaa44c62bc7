"""The lab's hosts, for tests that use the `lab` fixture. They run only with --lab."""

import fcntl
import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "lab" / "lab"
IMAGE = "localhost:5000/busybox:1"
# Found on import, before any test has moved the home folder or changed the PATH.
FOLDER = Path(
    os.environ.get("LAB_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opsgate-lab")
)
ENVIRONMENT = {**os.environ, "LAB_DIR": str(FOLDER)}
PREFIXES = {"old": "lab", "new": "new"}
"""Each kind of host, and how its names begin."""


def pytest_addoption(parser):
    parser.addoption("--lab", action="store_true", help="also run the tests that need the lab (tests/lab/lab up)")
    parser.addoption(
        "--lab-hosts",
        default=os.environ.get("LAB_HOSTS"),
        help="the hosts to use, such as lab1,lab2,new1,new2 (default: all that are up)",
    )


def pytest_configure(config):
    for marker in (
        "lab: needs the lab's hosts; run with --lab",
        "both_kinds: runs on old lab hosts and on new ones, as any test with the `docker` fixture does",
        "one_kind(kind): a slow test with the `docker` fixture runs only on old lab hosts, or only on new ones",
        "fails_on_new_hosts(reason): a fault in opsgate makes it fail on new lab hosts, and only there",
    ):
        config.addinivalue_line("markers", marker)
    for name in named_hosts(config):
        if not re.fullmatch(r"(lab|new)\d+", name):
            raise pytest.UsageError(f"--lab-hosts takes names such as lab1 and new1, not {name!r}")


def pytest_generate_tests(metafunc):
    uses_docker = "docker" in metafunc.fixturenames or metafunc.definition.get_closest_marker("both_kinds")
    if uses_docker and "lab_kind" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("one_kind")
        metafunc.parametrize("lab_kind", only.args if only else PREFIXES, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("lab")
        if item.get_closest_marker("lab") and not config.getoption("--lab"):
            item.add_marker(pytest.mark.skip(reason="needs the lab: add --lab"))
        fault = item.get_closest_marker("fails_on_new_hosts")
        if fault and item.callspec.params["lab_kind"] == "new":
            item.add_marker(pytest.mark.xfail(reason=fault.args[0], raises=AssertionError, strict=True))


class Lab:
    """`one` and `two` are the names of two hosts of one `kind`, which no other test is using."""

    def __init__(self, names, kind="old"):
        self.names = names
        self.kind = kind
        self.one, self.two = names[0], names[-1]
        self.folder = FOLDER
        self.ssh_config = self.folder / "ssh_config"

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
        done = subprocess.run([SCRIPT, *words], input=data, capture_output=True, env=ENVIRONMENT, timeout=300)
        assert not (check and done.returncode), f"{words}: {done.stdout!r} {done.stderr!r}"
        return done.stdout.decode(errors="replace")

    def boot_id(self, host):
        return self.sh(host, "cat /proc/sys/kernel/random/boot_id", check=False).strip()

    def wait_until_ready(self, host, old_boot=None):
        """After a reboot: until the host has all that it is provisioned with, in a boot other than `old_boot`."""
        deadline = time.monotonic() + 120
        while self.boot_id(host) in ("", old_boot) or not self.sh(
            host, "systemctl is-active lab-provision", check=False
        ).startswith("active"):
            assert time.monotonic() < deadline, f"{host} did not come back"
            time.sleep(0.3)
        assert (self.folder / host / "ready").exists()

    @contextmanager
    def delayed(self, host, milliseconds):
        """Within the block, each round trip to the host takes this much longer, on open connections too."""
        try:
            self.control("delay", host, str(milliseconds))
            yield
        finally:
            self.control("delay", host, "0")

    @contextmanager
    def limited(self, host, megabits):
        """Within the block, each connection to the host carries at most this much a second, each way."""
        try:
            self.control("limit", host, str(megabits))
            yield
        finally:
            self.control("limit", host, "0")


def named_hosts(config):
    names = config.getoption("--lab-hosts")
    return list(dict.fromkeys(names.split(","))) if names else []


def listed_hosts():
    ssh_config = FOLDER / "ssh_config"
    return re.findall(r"^Host (\S+)", ssh_config.read_text(), re.MULTILINE) if ssh_config.exists() else []


@contextmanager
def lease(candidates, count):
    """Wait until `count` of these hosts are free, and keep them from every other worker and run.

    The locks end with the process, however it ends. None is held while waiting, so workers cannot block each other.
    """
    while True:
        with ExitStack() as locks:
            taken = []
            for name in candidates:
                lock = locks.enter_context((FOLDER / f"{name}.lease").open("w"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                taken.append(name)
                if len(taken) == count:
                    yield taken
                    return
        time.sleep(0.2)


@pytest.fixture(scope="module")
def lab_kind(request):
    return getattr(request, "param", "old")


@pytest.fixture(scope="module")
def lab(request, lab_kind):
    named, listed = named_hosts(request.config), listed_hosts()
    candidates = [name for name in named or listed if name.startswith(PREFIXES[lab_kind])]
    if named and not candidates:
        pytest.skip(f"--lab-hosts names no {lab_kind} host")
    if not candidates or not set(candidates) <= set(listed):
        missing = ", ".join(name for name in candidates if name not in listed) or f"{lab_kind} hosts"
        pytest.fail(f"The lab lacks {missing}: run tests/lab/lab up, or choose with --lab-hosts", pytrace=False)
    with lease(candidates, min(2, len(candidates))) as names:
        found = Lab(names, lab_kind)
        for name in names:
            if found.sh(name, "echo up", check=False) != "up\n":
                pytest.fail(f"{name} is not running; start the lab with: tests/lab/lab up", pytrace=False)
        yield found
