"""The lab is what the other tests take it for."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.lab import lease

ENGINE_VERSION = "docker version --format '{{.Server.Version}}'"
CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]
ROUND_TRIP = 400
CAP_SYS_BOOT = 22


def ask(lab, command):
    """As the user that tests log in as."""
    return subprocess.check_output(["ssh", "-F", lab.ssh_config, lab.one, command], text=True)


def version(lab, command):
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", ask(lab, command)).groups()))


@pytest.mark.parametrize("lab_kind", ["new"], indirect=True)
def test_a_new_host_has_todays_software(lab):
    engine = json.loads(ask(lab, "docker info --format json"))
    assert version(lab, ENGINE_VERSION) >= (28, 0) and CONTAINERD_STORE in engine["DriverStatus"]
    assert version(lab, "git --version") >= (2, 50)
    # conda-forge's Compose calls its version "dev", but Go names a module after its major version.
    [compose] = (plugin["Path"] for plugin in engine["ClientInfo"]["Plugins"] if plugin["Name"] == "compose")
    assert int(re.search(r"/v(\d+)", ask(lab, f"grep -aoE -m1 'docker/compose/v[0-9]+/cmd' {compose}"))[1]) >= 5


def test_an_old_host_has_debians(lab):
    engine = json.loads(ask(lab, "docker info --format json"))
    assert version(lab, ENGINE_VERSION) < (28, 0) and CONTAINERD_STORE not in engine["DriverStatus"]
    assert version(lab, "git --version") < (2, 50) and version(lab, "docker compose version") < (3, 0)


def test_a_reboot_ends_only_the_hosts_container_and_gives_it_a_new_boot_id(lab):
    bounding_set = int(re.search(r"CapBnd:\s*(\w+)", lab.sh(lab.one, "cat /proc/1/status"))[1], 16)
    assert not bounding_set & 1 << CAP_SYS_BOOT
    old = lab.boot_id(lab.one)
    lab.sh(lab.one, "systemctl reboot", check=False)
    lab.wait_until_ready(lab.one, old)
    new = ask(lab, "cat /proc/sys/kernel/random/boot_id").strip()
    assert new not in (old, Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    assert "tank/media" in lab.sh(lab.one, "zfs mount")


@contextmanager
def echoing(lab):
    """An open SSH connection to `cat`."""
    argv = ["ssh", "-F", lab.ssh_config, lab.one, "cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as ssh:
        ssh.stdin.write(b".")
        assert ssh.stdout.read(1) == b"."
        yield ssh


def test_a_delay_reaches_a_connection_that_is_open(lab):
    with echoing(lab) as ssh, lab.delayed(lab.one, ROUND_TRIP):
        start = time.monotonic()
        ssh.stdin.write(b"a")
        assert ssh.stdout.read(1) == b"a"
        assert time.monotonic() - start >= ROUND_TRIP / 1000


def test_a_delayed_link_keeps_the_order_of_what_is_under_way(lab):
    pieces = [bytes([number]) * 1000 for number in range(40)]
    with echoing(lab) as ssh:
        with lab.delayed(lab.one, ROUND_TRIP):
            for piece in pieces[:20]:
                ssh.stdin.write(piece)
                time.sleep(0.005)
        for piece in pieces[20:]:
            ssh.stdin.write(piece)
        ssh.stdin.close()
        assert ssh.stdout.read() == b"".join(pieces)


def test_a_delay_is_taken_off_after_a_failure(lab):
    setting = lab.folder / lab.one / "delay"
    with pytest.raises(RuntimeError), lab.delayed(lab.one, ROUND_TRIP):
        assert int(setting.read_text()) == ROUND_TRIP
        raise RuntimeError
    assert int(setting.read_text()) == 0


def test_leased_hosts_go_to_nobody_else_until_they_are_given_back(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.lab.FOLDER", tmp_path)
    hosts = ["lab1", "lab2", "lab3", "lab4"]
    with lease(hosts, 2) as first, lease(hosts, 2) as second:
        assert (first, second) == (hosts[:2], hosts[2:])
    with lease(hosts, 4) as again:
        assert again == hosts
