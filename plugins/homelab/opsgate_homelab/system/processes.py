"""A host's processes, from procps, a BSD's ps or BusyBox's."""

import re
from typing import ClassVar

from pydantic import ByteSize

from opsgate import Failed, HostResult, Machine
from opsgate_homelab.system.parts import run_parts
from opsgate_homelab.system.vitals import READ_VITALS, parse_vitals

# The one portable way to widen a column is a long heading.
_USER = "user=" + "U" * 32
_FULL = f"echo $$; exec ps -A -ww -o pid -o {_USER} -o pcpu -o pmem -o rss -o time -o stat -o args"
_BUSYBOX = {"ps": f"ps -o pid,{_USER},rss,stat,args", "stat": "cat /proc/[0-9]*/stat", "vitals": READ_VITALS}
_TICKS = 100
"""/proc counts time in USER_HZ, which is 100 whatever the kernel's own rate."""


class Process(HostResult):
    json_only: ClassVar = ("memory_percent",)

    pid: int
    user: str
    cpu_percent: float
    memory_percent: float
    memory_bytes: ByteSize
    cpu_seconds: int
    state: str
    command: str


async def list_processes(machine: Machine) -> list[Process]:
    done = await machine.shell(_FULL, env={"LC_ALL": "C"}, ok=None)
    own_pid, _, listing = done.text.partition("\n")
    found = await _from_busybox(machine) if done.exit_code else parse_ps(listing)
    return [process for process in found if str(process.pid) != own_pid]


def parse_ps(listing: str) -> list[Process]:
    rows = (fields for line in listing.split("\n")[1:] if len(fields := line.split(None, 7)) == 8)
    return [
        Process(
            pid=int(pid),
            user=user,
            cpu_percent=float(cpu),
            memory_percent=float(memory),
            memory_bytes=ByteSize(int(rss) * 1024),
            cpu_seconds=_seconds(time),
            state=state,
            command=command,
        )
        for pid, user, cpu, memory, rss, time, state, command in rows
    ]


def _seconds(time: str) -> int:
    """[days-][hours:]minutes:seconds, where a BSD adds hundredths."""
    parts = reversed(re.split("[-:]", time))
    return int(sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)))


async def _from_busybox(machine: Machine) -> list[Process]:
    """Its ps knows nothing of CPU use, so that is worked out from /proc as procps does it."""
    parts = await run_parts(machine, _BUSYBOX, machine.context.limits.timeout)
    if not parts["ps"].ok:
        raise Failed(f"ps does not work on {machine.name}: {parts['ps'].reason}", "Install procps there.")
    vitals = parse_vitals(parts["vitals"])
    stats = {line.partition(" ")[0]: line.rpartition(") ")[2].split() for line in parts["stat"].lines if ") " in line}
    found = []
    for fields in (line.split(None, 4) for line in parts["ps"].lines[1:]):
        if len(fields) == 5 and len(stat := stats.get(fields[0], [])) > 19 and _BUSYBOX["ps"] not in fields[4]:
            pid, user, rss, state, command = fields
            busy, age = (int(stat[11]) + int(stat[12])) / _TICKS, vitals.uptime_seconds - int(stat[19]) / _TICKS
            size = int(float(rss.rstrip("mgt")) * 1024 ** (" mgt".find(rss[-1]) + 1 or 1))
            found.append(
                Process(
                    pid=int(pid),
                    user=user,
                    cpu_percent=round(100 * busy / max(age, 1), 1),
                    memory_percent=round(100 * size / vitals.memory_total, 1),
                    memory_bytes=ByteSize(size),
                    cpu_seconds=int(busy),
                    state=state,
                    command=command,
                )
            )
    return found
