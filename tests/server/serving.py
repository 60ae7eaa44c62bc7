"""Gateways and upstreams as real processes, for the tests of this folder."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from tests.support.client import OPSGATE, write_config

ROOT = Path(__file__).parents[2]
SAMPLE = Path(__file__).with_name("sample_server.py")
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
MODES = ["legacy", "auto"]
"""The old protocol and the new."""


def sample(*args, **more):
    return {"command": sys.executable, "args": [str(SAMPLE), *map(str, args)], **more}


def notes_path(folder):
    """A PYTHONPATH on which the notes plugin counts as installed."""
    info = Path(folder) / "site" / "notes-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: notes\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opsgate.plugins]\nnotes = tests.core.notes_plugin:plugin\n")
    return os.pathsep.join([str(info.parent), str(ROOT)])


def text_of(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


def append(path, content="+", **more):
    """The tool and arguments of a change to a note."""
    return "notes_write", {"action": "note", "subaction": "append", "path": str(path), "content": content, **more}


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def token_of(name):
    return f"{name}-0123456789abcdef"


def tokens(**holders):
    return [{"name": name, "token": token_of(name), **more} for name, more in holders.items()]


@dataclass
class Served:
    url: str
    home: Path
    process: subprocess.Popen
    log: Path

    @asynccontextmanager
    async def client(self, holder, verify=False, **options):
        """`verify` is for https; leaving it off saves loading the system's certificates for each client."""
        headers = {"Authorization": f"Bearer {token_of(holder)}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, verify=verify, trust_env=False) as http,
            mcp.Client(streamable_http_client(f"{self.url}/mcp", http_client=http), **options) as client,
        ):
            yield client

    def request(self, method, path, holder=None, headers=None, verify=False, **options):
        bearer = {"Authorization": f"Bearer {token_of(holder)}"} if holder else {}
        headers = {"Accept": "application/json, text/event-stream", **bearer, **(headers or {})}
        return httpx2.request(
            method, self.url + path, headers=headers, timeout=60, verify=verify, trust_env=False, **options
        )


@contextmanager
def http_gateway(folder, config):
    """`opsgate serve --http` with the notes plugin, on a free port and with a home of its own."""
    home, log = folder.resolve() / "served", folder / "gateway.log"
    home.mkdir()
    kept = {name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("COVERAGE_")}
    env = {**kept, "HOME": str(home), "PYTHONPATH": notes_path(folder)}
    argv = [OPSGATE, "serve", "--http", "0", "--config", write_config(folder, config)]
    with log.open("w") as output, subprocess.Popen(argv, env=env, cwd=home, stdout=output, stderr=output) as process:
        try:
            while not (found := re.search(r"serving (\S+)/mcp", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield Served(found[1], home, process, log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
