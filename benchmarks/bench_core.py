"""Start-up, memory, the size of the tool list, and a large audit trail."""

import statistics
import time
from collections.abc import AsyncIterator

from benchmarks.harness import BARE_SERVER, Bench, Ratio, call, in_turns, peak_megabytes
from opsgate import Gateway
from opsgate.state.audit import AuditEntry

STARTS = 11


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    hosts = [{"name": f"host{n}", "address": "127.0.0.1", "port": 9} for n in range(5)]  # never contacted
    ours = bench.serve_command({"hosts": hosts})
    servers = [ours, BARE_SERVER]
    times: list[list[float]] = [[] for _ in servers]
    memory: list[list[float]] = [[] for _ in servers]
    for _ in range(STARTS + 1):
        for n, server in enumerate(servers):
            start = time.perf_counter()
            async with bench.client(server) as (client, pid):
                await client.list_tools()
                times[n].append((time.perf_counter() - start) * 1000)
                memory[n].append(peak_megabytes(pid))
    ms, megabytes = ([statistics.median(values[1:]) for values in each] for each in (times, memory))
    yield Ratio("start to first `tools/list`", "a bare SDK server", ms[0], ms[1], 1.15)
    yield Ratio("memory after start", "a bare SDK server", megabytes[0], megabytes[1], 1.2, "MB")

    async with bench.gateway() as client:
        listed = (await client.list_tools()).model_dump_json(by_alias=True, exclude_none=True)
    yield Ratio("the default tool list", "its budget", len(listed.encode()) / 1000, 28, 1, "kB")

    async with (
        bench.gateway(await _audited(bench, 100_000)) as large,
        bench.gateway(await _audited(bench, 10_000)) as small,
    ):
        for action, filters in (("audit", {"host": "host1", "outcome": "error"}), ("metrics", {})):
            works = (
                lambda client=client, a=action, f=filters: call(client, f"gateway.{a}", **f)
                for client in (large, small)
            )
            ours, theirs = await in_turns(*works, rounds=7)
            yield Ratio(f"`gateway.{action}`, 100,000 rows", "10,000 rows", ours, theirs, 10)


async def _audited(bench: Bench, rows: int) -> dict[str, object]:
    config: dict[str, object] = {"state_dir": bench.folder / f"state{rows}"}
    async with Gateway(config, plugins=[]) as gateway:
        for n in range(rows):
            outcome = "ok" if n % 7 else "failed"
            gateway.state.audit.save(
                AuditEntry("local", f"tool.a{n % 40}", hosts=[f"host{n % 5}"], outcome=outcome, seconds=n % 97)
            )
    return config
