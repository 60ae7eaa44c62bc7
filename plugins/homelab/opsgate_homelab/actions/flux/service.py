"""`flux service`: one systemd unit."""

import re
from functools import partial

from pydantic import Field

from opsgate import Failed, HostInput, Machine, Plan, Undo
from opsgate_homelab.system.systemd import Unit, UnitName, UnitStatus, Verb, control, find_unit, show_units, with_log
from opsgate_homelab.tools import flux

# Starting one of these takes the whole host down, and a target can pull in any of them.
_HOST_WIDE = re.compile(
    r".*\.target|(rescue|emergency|debug-shell)\.service"
    r"|systemd-(poweroff|reboot|soft-reboot|halt|kexec|exit|suspend.*|hibernate|hybrid-sleep|factory-reset.*)\.service"
)
# Without one of these, the gateway may be unable to reach the host.
_CONNECTIVITY_UNITS = re.compile(
    r"(sshd?|dropbear|networking|NetworkManager|systemd-networkd|dhcpcd|wpa_supplicant|iwd|tailscaled|zerotier-one"
    r"|netbird|wg-quick|openvpn(-client|-server)?|dbus(-broker)?)(@.*)?\.(service|socket)|.*\.(target|slice)"
)


class UnitInput(HostInput):
    unit: UnitName


class UnitStatusInput(UnitInput):
    lines: int = Field(10, ge=0, le=500)


@flux.read("service", "status", scope="find")
async def status(machine: Machine, params: UnitStatusInput) -> UnitStatus:
    """A systemd unit's state, and the last `lines` of its journal. A bare name means NAME.service."""
    unit = await find_unit(machine, params.unit)
    for warning in _stale_file_warnings(unit):
        machine.context.note(warning)
    return await with_log(machine, unit, params.lines)


@flux.undo("units_running")
class UnitsRunning(Undo):
    """Whether each unit was up."""

    units: dict[str, bool]

    async def fingerprint(self, machine: Machine) -> str:
        return " ".join(f"{unit.unit}={unit.is_down}" for unit in await show_units(machine, list(self.units)))

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        now = await show_units(machine, list(self.units))
        steps: list[tuple[Verb, Unit]] = [
            ("start" if was_up else "stop", unit)
            for unit, was_up in zip(now, self.units.values(), strict=True)
            if was_up == unit.is_down  # it was up and is down, or the reverse
        ]
        plans = [await _plan(machine, verb, unit) for verb, unit in steps]

        async def apply() -> None:
            for verb, unit in steps:
                await control(machine, verb, unit.unit)

        return Plan(
            [effect for plan in plans for effect in plan.effects],
            apply,
            destroys=any(plan.destroys for plan in plans),
            warnings=[warning for plan in plans for warning in plan.warnings],
            locks=[lock for plan in plans for lock in plan.locks],
        )


@flux.undo("unit_enabled")
class UnitEnabled(Undo):
    unit: str
    enabled: bool

    async def fingerprint(self, machine: Machine) -> str:
        return (await find_unit(machine, self.unit)).startup

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        plan = await _plan_startup(machine, await find_unit(machine, self.unit), self.enabled)
        plan.undo = None
        return plan


@flux.change("service", "start", scope="find")
async def start(machine: Machine, params: UnitInput) -> Plan:
    """Start a unit. It fails, with the unit's log, if the unit does not stay up.

    Starting a target, or a unit that shuts the host down, needs approval.
    """
    unit = await find_unit(machine, params.unit)
    if unit.is_up:
        return Plan(result=unit)
    return await _plan(machine, "start", unit, UnitsRunning(units={unit.unit: False}))


@flux.change("service", "stop", scope="find")
async def stop(machine: Machine, params: UnitInput) -> Plan:
    """Stop a unit, and so the units that require it. The plan names them, and the undo starts them again.

    Stopping SSH or the network needs approval, since no undo could reach the host afterwards.
    """
    unit = await find_unit(machine, params.unit)
    if unit.is_down:
        return Plan(result=unit)
    stopping = [unit, *await _dependents(machine, unit)]
    return await _plan(machine, "stop", unit, UnitsRunning(units={each.unit: True for each in stopping}))


@flux.change("service", "restart", scope="find")
async def restart(machine: Machine, params: UnitInput) -> Plan:
    """Restart a unit, or start it if it is down. It fails, with the unit's log, if the unit does not stay up."""
    return await _plan(machine, "restart", await find_unit(machine, params.unit))


@flux.change("service", "reload", scope="find")
async def reload(machine: Machine, params: UnitInput) -> Plan:
    """Make a running unit read its config again, without stopping it."""
    unit = await find_unit(machine, params.unit)
    if not unit.is_up:
        raise Failed(f"{unit.unit} is {unit.state} on {machine.name}.", "service.start starts it.")
    if not unit.can_reload:
        raise Failed(f"{unit.unit} has no way to reload on {machine.name}.", "service.restart restarts it.")
    return await _plan(machine, "reload", unit)


@flux.change("service", "enable", scope="find")
async def enable(machine: Machine, params: UnitInput) -> Plan:
    """Have a unit start at boot. This does not start it now."""
    return await _plan_startup(machine, await find_unit(machine, params.unit), True)


@flux.change("service", "disable", scope="find")
async def disable(machine: Machine, params: UnitInput) -> Plan:
    """Keep a unit from starting at boot. This does not stop it now."""
    return await _plan_startup(machine, await find_unit(machine, params.unit), False)


async def _plan_startup(machine: Machine, unit: Unit, enabled: bool) -> Plan:
    # For these systemctl does nothing, and yet exits 0.
    if unit.startup in ("static", "generated", "transient", ""):
        raise Failed(
            f"{unit.unit} is {unit.startup or 'without a unit file'} on {machine.name}, so it has no such switch.",
            "Another unit, a timer or a socket starts it. service.status shows which.",
        )
    if (unit.startup == "enabled") == enabled:
        return Plan(result=unit)
    plan = await _plan(
        machine, "enable" if enabled else "disable", unit, UnitEnabled(unit=unit.unit, enabled=not enabled)
    )
    if not enabled and (file := await _linked_file(machine, unit)):
        plan.destroys, plan.undo = True, None
        plan.warnings = [*plan.warnings, f"The link to {file} goes too, and systemd then forgets the unit."]
    return plan


async def _plan(machine: Machine, verb: Verb, unit: Unit, undo: Undo | None = None) -> Plan:
    if unit.load_state == "masked" and verb in ("start", "restart", "enable"):
        raise Failed(f"{unit.unit} is masked on {machine.name}.", "Someone did that on purpose; ask the user.")
    others = await _dependents(machine, unit) if verb in ("stop", "restart") else []
    names = [name for each in (unit, *others) for name in each.names]
    dangers = []
    if verb in ("start", "restart", "enable") and any(map(_HOST_WIDE.fullmatch, unit.names)):
        dangers.append(f"{unit.unit} can shut down {machine.name}, or change all that runs there.")
    if verb in ("stop", "disable") and (needed := list(filter(_CONNECTIVITY_UNITS.fullmatch, names))):
        dangers.append(f"Without {needed[0]}, {machine.name} may be out of reach, for an undo too.")
    warnings = dangers + _stale_file_warnings(unit)
    if verb == "stop" and unit.triggered_by:
        warnings.append(f"{', '.join(unit.triggered_by)} can start it again.")
    effects = [f"{verb} {unit.unit} (now {unit.startup if verb in ('enable', 'disable') else unit.state})"]
    return Plan(
        effects + [f"{verb} {other.unit}, which depends on it" for other in others],
        partial(control, machine, verb, unit.unit),
        undo=undo,
        destroys=bool(dangers),
        basis=[verb, *sorted(names)],
        locks=[f"unit:{unit.unit}"],
        warnings=warnings,
    )


async def _linked_file(machine: Machine, unit: Unit) -> str | None:
    """Where the unit's file really is, if systemd knows it only through a link that `disable` removes."""
    real = (await machine.run(["readlink", "-f", "--", unit.path], ok=None)).text.strip()
    if "/systemd/system" in real:
        return None
    return real or "its file"


async def _dependents(machine: Machine, unit: Unit) -> list[Unit]:
    """The running units that go down with this one."""
    found, seen, level = [], {unit.unit}, [unit]
    while names := sorted({name for each in level for name in each.dependents} - seen):
        seen.update(names)
        level = [each for each in await show_units(machine, names) if each.is_up]
        found += level
    return found


def _stale_file_warnings(unit: Unit) -> list[str]:
    if not unit.file_changed:
        return []
    return [f"{unit.path} has changed; systemd uses the old one until `systemctl daemon-reload`."]
