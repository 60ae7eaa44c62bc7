import os
import shlex
from pathlib import Path

import pytest


@pytest.fixture
def program(tmp_path, monkeypatch):
    """`program(name, script)` stands in for a program that the lab lacks, on the host of `standin`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def add(name, script="", prints=None):
        printing = "" if prints is None else f"printf %s {shlex.quote(prints)}\n"
        (folder / name).write_text(f"#!/bin/sh\n{printing}{script}\n")
        (folder / name).chmod(0o755)

    for name in ("systemctl", "zpool", "zfs", "journalctl"):
        add(name, "exit 127")
    return add


@pytest.fixture
def standin(make_gateway, program):
    return make_gateway({"hosts": [{"name": "box", "address": "local", "docker": False}]})


@pytest.fixture
def admin(lab, make_gateway):
    """The first lab host, where sudo is allowed."""
    return make_gateway(lab.config({"name": lab.one, "sudo": True}))


@pytest.fixture
def guest(lab, make_gateway):
    return make_gateway(lab.config({"name": lab.one, "user": "guest"}))


@pytest.fixture
def busybox(lab, make_gateway):
    """An account that has BusyBox's programs and no others."""
    lab.sh(
        lab.one,
        """mkdir -p /opt/only-busybox && busybox --install -s /opt/only-busybox
        printf '#!/bin/sh\\nPATH=/opt/only-busybox exec /opt/only-busybox/sh "$@"\\n' >/opt/only-busybox/login-shell
        chmod +x /opt/only-busybox/login-shell
        id lean || useradd -m -s /opt/only-busybox/login-shell lean
        install -D -o lean -m 600 /lab/key.pub /home/lean/.ssh/authorized_keys""",
    )
    yield make_gateway(lab.config({"name": lab.one, "user": "lean", "docker": "/run/no-docker.sock"}))
    lab.sh(lab.one, "userdel -rf lean; rm -r /opt/only-busybox")


@pytest.fixture
def unit(lab):
    """`unit(name, service)` installs a service on the first lab host."""
    names = []

    def install(name, service, head=""):
        names.append(name)
        text = f"[Unit]\n{head}\n[Service]\n{service}\n[Install]\nWantedBy=multi-user.target\n"
        lab.sh(lab.one, f"cat >/etc/systemd/system/{name}.service; systemctl daemon-reload", stdin=text)
        return name

    yield install
    if names:
        files = " ".join(f"/etc/systemd/system/{name}.service" for name in names)
        units = " ".join(names)
        script = f"systemctl disable --now {units}; systemctl reset-failed {units}; rm {files}; systemctl daemon-reload"
        lab.sh(lab.one, script)


@pytest.fixture
def holds_gateway(lab):
    """The first lab host looks as if the gateway ran in one of its LXC containers."""
    lab.sh(lab.one, "cat >/dev/.lxc-boot-id", stdin=Path("/proc/sys/kernel/random/boot_id").read_text())
    yield
    lab.sh(lab.one, "rm /dev/.lxc-boot-id")
