import re
from operator import attrgetter
from typing import Literal

from pydantic import Field

from opsgate import Context, HostInput, Machine, Page, Paged, Word
from opsgate_homelab.compose.secrets import conceal_host
from opsgate_homelab.logs.showing import contains
from opsgate_homelab.system.formatting import clipped
from opsgate_homelab.system.processes import Process, list_processes
from opsgate_homelab.tools import scout

_SORT_KEYS = {"cpu": "cpu_percent", "mem": "memory_bytes", "pid": "pid", "time": "cpu_seconds"}
_RUNS_A_CONTAINER = re.compile(r"(\S*/)?(containerd-shim|conmon)\b")


class PsInput(HostInput, Paged):
    grep: str | None = Field(None, max_length=500)
    user: Word | None = None
    sort: Literal["cpu", "mem", "pid", "time"] = "cpu"
    limit: int = Field(50, ge=1, le=1000)


@scout.read("ps", scope="fleet")
async def ps(context: Context, params: PsInput) -> Page[Process]:
    """Processes, the busiest first.

    `grep` is a case-sensitive part of the command line. As in ps, `cpu_percent` is the average over the process's
    life, and 100 is one core. Long command lines are cut.
    """

    async def matching(machine: Machine) -> list[Process]:
        found, processes = [], await list_processes(machine)
        if any(_RUNS_A_CONTAINER.match(process.command) for process in processes):
            await conceal_host(machine)
        for process in processes:
            command = context.mask(process.command)
            if params.user in (None, process.user) and contains(command, params.grep):
                found.append(process.model_copy(update={"host": machine.name, "command": clipped(command)}))
        return found

    by_host, errors = await context.each(context.hosts(params.host), matching, need_one=True)
    rows = [process for processes in by_host.values() for process in processes]
    return Page(items=sorted(rows, key=attrgetter(_SORT_KEYS[params.sort]), reverse=True), errors=errors)
