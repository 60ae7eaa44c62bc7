import shutil
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest


@dataclass
class Place:
    """A gateway, and a host of it whose home folder the test can reach directly."""

    gateway: object
    host: str
    home: Path

    def at(self, name):
        return f"{self.host}:{self.home / name}"

    def put(self, name, data, mode=None):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        if mode:
            path.chmod(mode)
        return path

    async def ok(self, action, name, **arguments):
        return await self.gateway.ok(f"scout.{action}", target=self.at(name), **arguments)

    async def fails(self, action, kind, name, **arguments):
        return await self.gateway.fails(f"scout.{action}", kind, target=self.at(name), **arguments)

    async def text(self, action, name, **arguments):
        return await self.gateway.text(f"scout.{action}", target=self.at(name), **arguments)

    async def undo(self, answer):
        return await self.gateway.ok("gateway.undo.apply", id=answer["undo"])


@pytest.fixture
def here(gateway, home):
    return Place(gateway, "local", home)


@pytest.fixture
def box(make_gateway, sshd):
    return Place(make_gateway({"hosts": ["box"]}), "box", sshd.home)


@pytest.fixture
def busybox(lab, make_gateway, sshd, tmp_path):
    """A host whose only programs are those of the lab's busybox."""
    tools = tmp_path / "busybox"
    tools.mkdir()
    program = tools / "busybox"
    program.write_bytes(bytes.fromhex(lab.sh(lab.one, "busybox xxd -p /bin/busybox")))
    program.chmod(0o755)
    for name in lab.sh(lab.one, "busybox --list").split():
        if name != "busybox":
            (tools / name).symlink_to(program)
    sshd.env["PATH"] = str(tools)
    yield Place(make_gateway({"hosts": ["box"]}), "box", sshd.home)
    shutil.rmtree(tools)


@pytest.fixture
def lab_folder(lab):
    """A new folder of the user `ops` on both lab hosts."""
    folder = f"/home/ops/files-{uuid4().hex[:8]}"
    for host in lab.names:
        lab.sh(host, f"install -d -o ops -g ops {folder}")
    yield folder
    for host in lab.names:
        lab.sh(host, f"rm -rf {folder}")
