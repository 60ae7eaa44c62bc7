from typing import Literal

from pydantic import Field

from opsgate import HostInput, Machine, Paged, Word
from opsgate_homelab.systemd import UnitRow, list_units, unloaded_services
from opsgate_homelab.tools import flux

_STATES = {"running": ("running",), "stopped": ("stopped",), "failed": ("failed", "restarting")}


class Services(HostInput, Paged):
    service: Word | None = None
    state: Literal["all", "running", "stopped", "failed"] = "all"
    limit: int = Field(50, ge=1, le=1000)


@flux.read("host", "services")
async def services(machine: Machine, params: Services) -> list[UnitRow]:
    """systemd services, the failed ones first.

    `service` is a part of the name, in any case, and also finds timers, sockets and other units. `active` is a unit
    that has done its work and has no process. `state: failed` includes those that keep restarting.
    """
    rows = await list_units(machine, "--all", *([] if params.service else ["--type=service"]))
    if params.state in ("all", "stopped"):
        rows += await unloaded_services(machine, {row.unit for row in rows})
    wanted = [
        row
        for row in rows
        if (params.service or "").lower() in row.unit.lower() and row.state in _STATES.get(params.state, (row.state,))
    ]
    return sorted(wanted, key=lambda row: (row.state not in _STATES["failed"], row.state != "running", row.unit))
