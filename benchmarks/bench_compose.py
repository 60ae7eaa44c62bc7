"""Compose reads on one host, against Compose's own commands over multiplexed OpenSSH."""

import json
import shlex
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.harness import Bench, Ratio, call, in_turns

SERVICE = {"image": "localhost:5000/busybox:1", "command": "sleep 9999", "init": True}
RIVALS = {"list": "ls", "status": "ps -a", "logs": "logs --tail 50"}


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    host = bench.need_lab()[0]
    definition = json.dumps({"services": {f"s{number}": SERVICE for number in range(5)}})
    compose = "docker compose -p benchstack"
    try:
        await bench.ssh(host, f"echo {shlex.quote(definition)} | {compose} -f - up -d")
        async with bench.gateway(bench.lab_config()) as client:
            for action, words in RIVALS.items():
                project = {} if action == "list" else {"project": "benchstack"}
                ours, theirs = await in_turns(
                    partial(call, client, f"flux.compose.{action}", host=host, **project),
                    partial(bench.ssh, host, f"{compose} {words}"),
                )
                yield Ratio(f"compose.{action}, 5 services", f"docker compose {words}", ours, theirs, None)
    finally:
        await bench.ssh(host, f"{compose} down")
