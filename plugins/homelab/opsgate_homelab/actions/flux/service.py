"""`flux service`: one systemd unit."""

from pydantic import Field

from opsgate import Failed, HostInput, Machine, Plan
from opsgate_homelab.actions.flux.unit_plans import (
    UnitChange,
    UnitsRunning,
    plan_startup,
    stale_file_warnings,
    with_masked_log,
)
from opsgate_homelab.system.systemd import UnitName, UnitStatus, find_unit, with_log
from opsgate_homelab.tools import flux


class UnitInput(HostInput):
    unit: UnitName


class UnitStatusInput(UnitInput):
    lines: int = Field(10, ge=0, le=500)


@flux.read("service", "status", scope="find")
async def status(machine: Machine, params: UnitStatusInput) -> UnitStatus:
    """A systemd unit's state, and the last `lines` of its journal. A bare name means NAME.service."""
    unit = await find_unit(machine, params.unit)
    for warning in stale_file_warnings(unit):
        machine.context.note(warning)
    return with_masked_log(machine, await with_log(machine, unit, params.lines))


@flux.change("service", "start", scope="find")
async def start(machine: Machine, params: UnitInput) -> Plan:
    """Start a unit. It fails, with the unit's log, if the unit does not stay up.

    Starting a target, or a unit that shuts the host down, needs approval.
    """
    unit = await find_unit(machine, params.unit)
    if unit.is_up:
        return Plan(result=unit)
    change = await UnitChange.of(machine, "start", unit)
    needed = [each.unit for each in change.needed]
    were_up = dict.fromkeys([unit.unit, *needed], False) | {each.unit: True for each in change.stopped}
    return change.plan(UnitsRunning(units=were_up, drawn_in=needed))


@flux.change("service", "stop", scope="find")
async def stop(machine: Machine, params: UnitInput) -> Plan:
    """Stop a unit, and so the units that require it. The plan names them, and the undo starts them again.

    Stopping SSH or the network needs approval, since no undo could reach the host afterwards.
    """
    unit = await find_unit(machine, params.unit)
    if unit.is_down:
        return Plan(result=unit)
    change = await UnitChange.of(machine, "stop", unit)
    return change.plan(UnitsRunning(units={each.unit: True for each in change.stopped}))


@flux.change("service", "restart", scope="find")
async def restart(machine: Machine, params: UnitInput) -> Plan:
    """Restart a unit, or start it if it is down. It fails, with the unit's log, if the unit does not stay up."""
    return (await UnitChange.of(machine, "restart", await find_unit(machine, params.unit))).plan()


@flux.change("service", "reload", scope="find")
async def reload(machine: Machine, params: UnitInput) -> Plan:
    """Make a running unit read its config again, without stopping it."""
    unit = await find_unit(machine, params.unit)
    if not unit.is_up:
        raise Failed(f"{unit.unit} is {unit.state} on {machine.name}.", "service.start starts it.")
    if not unit.can_reload:
        raise Failed(f"{unit.unit} has no way to reload on {machine.name}.", "service.restart restarts it.")
    return (await UnitChange.of(machine, "reload", unit)).plan()


@flux.change("service", "enable", scope="find")
async def enable(machine: Machine, params: UnitInput) -> Plan:
    """Have a unit start at boot. This does not start it now."""
    return await plan_startup(machine, await find_unit(machine, params.unit), True)


@flux.change("service", "disable", scope="find")
async def disable(machine: Machine, params: UnitInput) -> Plan:
    """Keep a unit from starting at boot. This does not stop it now."""
    return await plan_startup(machine, await find_unit(machine, params.unit), False)
