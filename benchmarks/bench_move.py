"""The copy within a move, against `tar` piped through two `ssh` commands, on a slow link and on loopback."""

import statistics
import time
from collections.abc import AsyncIterator

import mcp

from benchmarks.harness import LAB, Bench, Ratio, peak_megabytes, run

NAME = "bench-move"
FOLDER = f"/home/ops/{NAME}"
ROUNDS = 3

SET_UP = f"""set -e; mkdir -p {FOLDER}; cd {FOLDER}; head -c {{megabytes}}M /dev/urandom >data
cat >compose.yaml <<END
services: {{{{web: {{{{image: localhost:5000/busybox:1, command: [sh], volumes: ["next:/next"]}}}}}}}}
volumes: {{{{next: }}}}
END"""
CLEAR = f"docker ps -aqf name={NAME} | xargs -r docker rm -f; docker volume rm -f {NAME}_next; sudo rm -rf {FOLDER}"


async def _ours(client: mcp.Client, source: str, target: str) -> float:
    """From the progress line that starts the folder's copy to that of the volume after it."""
    began: list[float] = []

    async def hear(progress: float, total: float | None, message: str | None) -> None:
        if (message or "").startswith((f"Copying {FOLDER}", "Copying volume")):
            began.append(time.perf_counter())

    arguments = {"action": "compose.move", "host": source, "project": NAME, "to": target}
    result = await client.call_tool("flux_write", arguments, progress_callback=hear)
    if result.is_error or len(began) != 2:
        raise RuntimeError(result.content)
    return (began[1] - began[0]) * 1000


async def _theirs(bench: Bench, source: str, target: str) -> float:
    ssh, started = f"ssh -F {bench.lab_folder / 'ssh_config'}", time.perf_counter()
    unpack = f"'mkdir {FOLDER} && sudo tar -C {FOLDER} -xpf -'"
    await run("sh", "-c", f"{ssh} {source} sudo tar -C {FOLDER} -cf - . | {ssh} {target} {unpack}")
    return (time.perf_counter() - started) * 1000


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    source, target = hosts = bench.need_lab()[:2]
    config = bench.lab_config(
        hosts=[{"name": name, "sudo": True} for name in hosts],
        policy={"destroy": "allow"},
        limits={"inline_seconds": 600},
    )
    for megabits, megabytes, limit in ((100, 128, 1.2), (0, 2048, None)):
        ours, theirs = [], []
        try:
            await bench.ssh(source, SET_UP.format(megabytes=megabytes))
            for host in hosts:
                await run(LAB, "limit", host, megabits)
            async with bench.client(bench.serve_command(config)) as (client, pid):
                await client.call_tool("flux", {"action": "compose.list"})
                before = peak_megabytes(pid)
                for _ in range(ROUNDS):
                    await bench.ssh(source, f"cd {FOLDER} && docker compose create")
                    ours.append(await _ours(client, source, target))
                    await bench.ssh(target, CLEAR)
                    theirs.append(await _theirs(bench, source, target))
                    await bench.ssh(target, CLEAR)
                added = peak_megabytes(pid) - before
        finally:
            for host in hosts:
                await run(LAB, "limit", host, 0)
                await bench.ssh(host, f"{CLEAR}; docker pull -q localhost:5000/busybox:1")  # the move re-points it
        name = f"compose.move, {megabytes} MiB {f'at {megabits} Mbit/s' if megabits else 'on loopback'}"
        yield Ratio(
            f"{name}: the copy", "tar through two ssh", statistics.median(ours), statistics.median(theirs), limit
        )
        yield Ratio(f"{name}: added memory", "budget", added, 50, 1, "MB")
