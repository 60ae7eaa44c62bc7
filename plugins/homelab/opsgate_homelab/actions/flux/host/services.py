from typing import Literal

from pydantic import Field

from opsgate import Context, HostInput, Machine, Page, Paged, Word
from opsgate_homelab.system.systemd import UnitRow, list_units, unloaded_services
from opsgate_homelab.tools import flux

_STATES = {"running": ("running",), "stopped": ("stopped",), "failed": ("failed", "restarting")}


class ServicesInput(HostInput, Paged):
    service: Word | None = None
    state: Literal["all", "running", "stopped", "failed"] = "all"
    limit: int = Field(50, ge=1, le=1000)


@flux.read("host", "services", scope="fleet")
async def services(context: Context, params: ServicesInput) -> Page[UnitRow]:
    """systemd services, the failed ones first.

    `service` is a part of the name, in any case, and also finds timers, sockets and other units. `active` is a unit
    that has done its work and has no process. `state: failed` includes those that keep restarting. A service that is
    both disabled and stopped is listed only with `service` or `state: stopped`.
    """
    by_host, errors = await context.each(
        context.hosts(params.host), lambda machine: _matching(machine, params), need_one=True
    )
    rows = [row for found in by_host.values() for row in found]
    rows.sort(key=lambda row: (row.state not in _STATES["failed"], row.state != "running", row.host, row.unit))
    return Page(items=rows, errors=errors)


async def _matching(machine: Machine, params: ServicesInput) -> list[UnitRow]:
    options = ["--all"] if params.service else ["--all", "--type=service"]
    rows = await list_units(machine, *options)
    if params.state == "stopped" or (params.service and params.state == "all"):  # reading every unit file is slow
        rows += await unloaded_services(machine, {row.unit for row in rows})
    wanted = (params.service or "").lower()
    return [
        row.model_copy(update={"host": machine.name})
        for row in rows
        if wanted in row.unit.lower() and (params.state == "all" or row.state in _STATES[params.state])
    ]
