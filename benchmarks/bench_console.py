"""The console's pages with many plans and runs, and what an idle watcher costs."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.harness import Bench, Ratio, in_turns
from opsgate import Gateway
from opsgate.state.store import State

LOOKS_EVERY = 300
COPY = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
INSERT INTO run (id, at, caller, action, state, hosts, effects, approver, started, ended, output, answer, request)
SELECT 'j' || i, at - i, caller, action, state, hosts, effects, approver, started, ended, output, answer, request
FROM n, (SELECT * FROM run WHERE state = 'done' LIMIT 1)
"""


@dataclass
class Served:
    client: httpx2.AsyncClient
    state: State
    pid: int

    async def get(self, page: str) -> None:
        (await self.client.get(page)).raise_for_status()


@asynccontextmanager
async def console(bench: Bench, config: dict[str, Any]) -> AsyncIterator[Served]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    program, _, *options = bench.serve_command({"console": {"url": url}, **config})
    process = await asyncio.create_subprocess_exec(
        program, "console", str(port), *options, stderr=asyncio.subprocess.DEVNULL
    )
    try:
        async with (
            Gateway(config) as gateway,
            httpx2.AsyncClient(base_url=f"{url}/console/", trust_env=False) as client,
        ):
            while not client.cookies and process.returncode is None:
                await asyncio.sleep(0.2)
                with suppress(httpx2.ConnectError):
                    await client.post(f"login/{gateway.state.sessions.new_link()}")
            yield Served(client, gateway.state, process.pid)
    finally:
        process.terminate()
        await process.wait()


async def filled(bench: Bench, plans: int, runs: int) -> tuple[dict[str, Any], dict[str, str]]:
    """A config whose state has that many, and its pages by name. The runs are copies of a real one."""
    config = {"state_dir": bench.folder / f"state-{plans}"}
    async with Gateway(config) as gateway:
        for number in range(plans + 1):
            reply = await gateway.call("scout_write", call := {"action": "exec", "command": f"echo {number}"})
            assert reply.question
            if number == 0:
                gateway.approve(reply.question.id)
                await gateway.call("scout_write", call)
        gateway.state.database.change(COPY, runs)
    pages = {"inbox": "", "a plan": f"plans/{reply.data['approval']}", "runs": "runs", "a run": f"runs/j{runs}"}
    return config, pages | {
        "the oldest runs": f"runs?before=j{max(runs - 20, 1)}",
        "health": "health",
        "access": "access",
    }


def cpu_seconds(pid: int) -> float:
    """With that of its children that have ended. Linux only."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    (few, few_pages), (many, many_pages) = await filled(bench, 10, 10), await filled(bench, 100, 100_000)
    async with console(bench, few) as small, console(bench, many) as large:
        for name, page in many_pages.items():
            ours, theirs = await in_turns(partial(large.get, page), partial(small.get, few_pages[name]), rounds=60)
            yield Ratio(f"console, {name}: 100 plans and 100,000 runs", "10 of each", ours, theirs, 2)
    config = bench.lab_config(watch={"every": f"{LOOKS_EVERY}s"})
    async with bench.containers(), console(bench, config) as watching:
        while not (first := watching.state.turns.last("watch")):
            await asyncio.sleep(0.2)
        cpu, began = cpu_seconds(watching.pid), time.monotonic()
        while watching.state.turns.last("watch") == first:
            await asyncio.sleep(1)
        share = (cpu_seconds(watching.pid) - cpu) / (time.monotonic() - began) * 100
        yield Ratio("An idle watcher on three hosts, over one round of 5 min", "its budget", share, 2, 1, "% of a core")
