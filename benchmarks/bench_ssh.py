"""One command against multiplexed OpenSSH, a large fleet against a small one, and a file read against a rival."""

import shutil
import time
from collections.abc import AsyncIterator

from benchmarks.harness import Bench, Ratio, call, in_turns, peak_megabytes

ALLOW_EXEC = {"rules": [{"match": "scout.exec", "effect": "destroy", "do": "allow"}]}
FILE = "/etc/os-release"


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    host = bench.need_lab()[0]
    async with bench.gateway(bench.lab_config(policy=ALLOW_EXEC)) as client:
        ours, theirs = await in_turns(
            lambda: call(client, "scout_write.exec", host=host, command="uname -a"),
            lambda: bench.ssh(host, "uname -a"),
            rounds=41,
        )
        yield Ratio("scout.exec on one host", "multiplexed ssh", ours, theirs, 0.85)

        if rival := shutil.which("linux-mcp-server"):
            (bench.folder / ".ssh").mkdir(exist_ok=True)
            shutil.copy(bench.lab_folder / "ssh_config", bench.folder / ".ssh" / "config")
            shutil.copy(bench.lab_folder / "known_hosts", bench.folder / ".ssh")
            async with bench.client(["sh", "-c", 'exec "$0" 2>/dev/null', rival]) as (other, _):

                async def read_file() -> None:
                    result = await other.call_tool("read_file", {"host": host, "path": FILE})
                    if result.is_error:
                        raise RuntimeError(result.content)

                ours, theirs = await in_turns(lambda: call(client, "scout.peek", target=f"{host}:{FILE}"), read_file)
                yield Ratio("scout.peek of a small file", "linux-mcp-server read_file", ours, theirs, None)

    small, large = await _fleet(bench, 10), await _fleet(bench, 100)
    names = ("scout.nodes", "first scout.exec, with the logins,", "scout.exec", "peak memory")
    for name, ours, theirs, unit in zip(names, large, small, ("ms", "ms", "ms", "MB"), strict=True):
        yield Ratio(f"{name} with 100 hosts", "10 times that with 10", ours, 10 * theirs, 1.15, unit)


async def _fleet(bench: Bench, count: int) -> tuple[float, float, float, float]:
    lab = bench.need_lab()
    hosts = [{"name": f"n{number}", "address": lab[number % len(lab)]} for number in range(count)]
    config = bench.lab_config(hosts=[*hosts, lab[0]], policy=ALLOW_EXEC, limits={"inline_seconds": 600})
    async with bench.client(bench.serve_command(config)) as (client, pid):

        async def execute(host: str = "n*") -> None:
            await call(client, "scout_write.exec", host=host, command="true")

        await execute(lab[0])  # so that importing asyncssh does not count as work for the small fleet
        started = time.perf_counter()
        await execute()
        first = (time.perf_counter() - started) * 1000
        nodes, later = await in_turns(lambda: call(client, "scout.nodes", host="n*"), execute, rounds=5)
        return nodes, first, later, peak_megabytes(pid)
