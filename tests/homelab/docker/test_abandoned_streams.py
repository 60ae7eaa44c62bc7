"""Dropping an engine's answer midway is no fault, so it prints nothing. Each test reads a real process's stderr."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, logging, sys, time
from opsgate import Gateway
from opsgate_homelab.docker.client import engine_of

host, socket, how = sys.argv[1:]

async def read(engine):
    async with engine.stream("GET", "/containers/web/logs") as chunks:
        async for _ in chunks:
            if how == "left early":
                time.sleep(0.05)  # more arrives while the event loop is busy
                break

async def main():
    async with Gateway({"hosts": [{"name": host, "docker": socket}]}) as gateway:
        engine = await engine_of(gateway.context().machine(host))
        for _ in range(10):
            reading = asyncio.create_task(read(engine))
            if how == "cancelled":
                await asyncio.sleep(0.05)
                time.sleep(0.05)
                asyncio.get_running_loop().call_soon(reading.cancel)  # in the same pass that sees the new data
            await asyncio.wait([reading])
            assert reading.cancelled() or reading.result() is None
        print((await engine.containers())[0].name)
    assert not logging.getLogger("asyncio").filters

asyncio.run(main())
"""


@pytest.mark.parametrize("how", ["cancelled", "left early"])
@pytest.mark.parametrize("host", ["local", "box"])
def test_stderr_stays_clean_and_the_engine_stays_usable(fake_engine, sshd, host, how):
    argv = [sys.executable, "-c", PROGRAM, host, fake_engine("web").path, how]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert (done.stderr, done.stdout) == ("", "web\n")
