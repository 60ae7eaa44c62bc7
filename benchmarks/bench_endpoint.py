"""What a call through the gateway to another MCP server costs, and many HTTP clients at once."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from benchmarks.harness import BARE_SERVER, Bench, Ratio, call, in_turns

CLIENTS = 50
CALLS_EACH = 10


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    yield await _proxied(bench)
    async for ratio in _crowd(bench):
        yield ratio


async def _proxied(bench: Bench) -> Ratio:
    async def noop(client: mcp.Client, tool: str) -> None:
        result = await client.call_tool(tool, {})
        if result.is_error:
            raise RuntimeError(result.content)

    config = {"upstreams": {"bare": {"command": BARE_SERVER[0], "args": BARE_SERVER[1:]}}}
    async with bench.client(BARE_SERVER) as (bare, _), bench.gateway(config) as gateway:
        direct, proxied = await in_turns(partial(noop, bare, "noop"), partial(noop, gateway, "bare__noop"), rounds=500)
    return Ratio("Time that proxying adds to a call", "a bare SDK server's no-op", proxied - direct, direct, 1.5)


async def _crowd(bench: Bench) -> AsyncIterator[Ratio]:
    """Raises on any error, and if any client sees another's job or result."""
    tokens = {f"user{number:02}": secrets.token_hex(16) for number in range(CLIENTS)}
    config = {
        "http": {"tokens": [{"name": name, "token": token} for name, token in tokens.items()]},
        "policy": {"destroy": "allow"},
        "limits": {"inline_seconds": 2},
    }
    jobs: dict[str, str] = {}
    ready, done = asyncio.Barrier(CLIENTS + 1), asyncio.Barrier(CLIENTS + 1)

    async def work(url: str, name: str, mode: str) -> None:
        async with _client(url, tokens[name], mode) as client:
            started = await call(client, "scout_write.exec", host="local", command=f"sleep 3; echo {name}", shell=True)
            jobs[name] = started.rpartition("job: ")[2]
            while ": running" in (result := await call(client, "gateway.job.get", id=jobs[name], wait_seconds=2)):
                pass
            await ready.wait()
            lists = [await call(client, "gateway.job.list") for _ in range(CALLS_EACH)]
            await done.wait()
            seen = {other for other, job in jobs.items() if job in "".join(lists) or other in result}
            theirs = next(job for other, job in jobs.items() if other != name)
            if seen != {name} or not (await client.call_tool("gateway", {"action": "job.get", "id": theirs})).is_error:
                raise RuntimeError(f"{name} was shown the work of {seen}, or the job {theirs}")

    async with _served(bench, config) as url:
        async with asyncio.TaskGroup() as clients:
            for number, name in enumerate(tokens):
                clients.create_task(work(url, name, ("legacy", "auto")[number % 2]))
            await ready.wait()
            start = time.perf_counter()
            await done.wait()
            crowded = (time.perf_counter() - start) * 1000 / (CLIENTS * CALLS_EACH)
        async with _client(url, tokens["user00"], "legacy") as old, _client(url, tokens["user01"], "auto") as new:
            alone = await in_turns(*(partial(call, client, "gateway.job.list") for client in (old, new)), rounds=50)
    name = f"Time per call with {CLIENTS} HTTP clients at once (no error, none saw another's job)"
    yield Ratio(name, "one client alone", crowded, sum(alone) / 2, None)


@asynccontextmanager
async def _served(bench: Bench, config: dict[str, object]) -> AsyncIterator[str]:
    log = bench.folder / "gateway.log"
    with log.open("w") as stderr:
        server = await asyncio.create_subprocess_exec(*bench.serve_command(config), "--http", "0", stderr=stderr)
    try:
        while not (serving := re.search(r"serving (\S+)", log.read_text())):
            if server.returncode is not None:
                raise RuntimeError(log.read_text())
            await asyncio.sleep(0.05)
        yield serving[1]
    finally:
        if server.returncode is None:
            server.terminate()
            await server.wait()


@asynccontextmanager
async def _client(url: str, token: str, mode: str) -> AsyncIterator[mcp.Client]:
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client
