"""A tree of 100,000 files against one of 10,000, each read by a new gateway."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks.bench_hug import build
from benchmarks.harness import Bench, Ratio, call, in_turns, peak_megabytes, run

NAMES = ("hug repo.status", "scout.find", "scout.du")


async def _read(bench: Bench, files: int) -> tuple[list[float], float]:
    tree = await build(bench.folder / f"tree{files}", [[f"d{n % 100}/f{n}" for n in range(files)]])
    await asyncio.sleep(1)  # git reads again every file that is as new as the index
    await run("git", "status", cwd=tree)
    async with bench.client(bench.serve_command()) as (client, pid):
        times = await in_turns(
            lambda: call(client, "hug.repo.status", cwd=str(tree)),
            lambda: call(client, "scout.find", target=f"local:{tree}", pattern="f77*"),
            lambda: call(client, "scout.du", target=f"local:{tree}"),
            rounds=5,
        )
        return times, peak_megabytes(pid)


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    (small, small_mb), (large, large_mb) = await _read(bench, 10_000), await _read(bench, 100_000)
    for name, ours, theirs in zip(NAMES, large, small, strict=True):
        yield Ratio(f"{name}, 100,000 files", "10,000 files", ours, theirs, 10)
    yield Ratio("peak memory, 100,000 files", "10,000 files", large_mb, small_mb, 10, "MB")
