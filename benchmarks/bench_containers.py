"""Listing and measuring 20 containers on each lab host, against `docker` over OpenSSH on all hosts at once."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks.harness import Bench, Ratio, call, in_turns


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    hosts = bench.need_lab()

    async def everywhere(command: str) -> None:
        await asyncio.gather(*(bench.ssh(host, command) for host in hosts))

    async with bench.containers(20), bench.gateway(bench.lab_config()) as client:

        async def whole(action: str, **arguments: int) -> None:
            text = await call(client, action, **arguments)
            if text.count("| bench") != 20 * len(hosts):
                raise RuntimeError(f"{action} left containers out:\n{text}")

        ours, theirs = await in_turns(
            lambda: whole("flux.container.list", limit=100), lambda: everywhere("docker ps -a")
        )
        yield Ratio("container.list", "ssh docker ps -a", ours, theirs, 0.33)
        ours, theirs = await in_turns(
            lambda: whole("flux.container.stats"), lambda: everywhere("docker stats --no-stream"), rounds=5
        )
        yield Ratio("container.stats", "ssh docker stats --no-stream", ours, theirs, 0.4)
