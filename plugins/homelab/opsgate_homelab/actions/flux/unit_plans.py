"""Plans that tell systemd what to do with a unit, and their undos."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from opsgate import Failed, Machine, Plan, Undo
from opsgate_homelab.logs.showing import LogMask
from opsgate_homelab.system.systemd import Unit, UnitStatus, Verb, control, find_unit, show_units
from opsgate_homelab.system.unit_links import StartedWith, dependents, started_with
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


@dataclass
class UnitChange:
    """One `systemctl VERB UNIT`, with all the other units that it reaches."""

    machine: Machine
    verb: Verb
    unit: Unit
    dependents: list[Unit]
    needed: list[Unit]
    conflicting: list[Unit]

    @classmethod
    async def of(cls, machine: Machine, verb: Verb, unit: Unit) -> "UnitChange":
        if unit.load_state == "masked" and verb in ("start", "restart", "enable"):
            raise Failed(f"{unit.unit} is masked on {machine.name}.", "Someone did that on purpose; ask the user.")
        others = await dependents(machine, [unit]) if verb in ("stop", "restart") else []
        started = await started_with(machine, [unit]) if verb in ("start", "restart") else StartedWith([], [])
        return cls(machine, verb, unit, others, *started)

    @property
    def stopped(self) -> list[Unit]:
        return [self.unit, *self.dependents] if self.verb == "stop" else self.conflicting

    def plan(self, undo: Undo | None = None) -> Plan:
        verb, unit, host = self.verb, self.unit, self.machine.name
        dangers = []
        if verb in ("start", "restart", "enable") and any(map(_HOST_WIDE.fullmatch, unit.names)):
            dangers.append(f"{unit.unit} can shut down {host}, or change all that runs there.")
        if needed := _for_connectivity([unit] if verb == "disable" else self.stopped):
            dangers.append(f"Without {needed[0]}, {host} may be out of reach, for an undo too.")
        warnings = dangers + stale_file_warnings(unit)
        if verb == "stop" and unit.triggered_by:
            warnings.append(f"{', '.join(unit.triggered_by)} can start it again.")
        reached = [unit, *self.dependents, *self.needed, *self.conflicting]
        return Plan(
            [
                f"{verb} {unit.unit} (was {unit.startup if verb in ('enable', 'disable') else unit.state})",
                *(f"{verb} {other.unit}, which depends on it" for other in self.dependents),
                *(f"start {other.unit}, which it needs" for other in self.needed),
                *(f"stop {other.unit}, which cannot run beside it" for other in self.conflicting),
            ],
            self.apply,
            undo=undo,
            destroys=bool(dangers),
            basis=[verb, *sorted(name for each in reached for name in each.names)],
            locks=[f"unit:{unit.unit}"],
            warnings=warnings,
            compare=self.compare,
        )

    async def apply(self) -> Unit:
        try:
            return await control(self.machine, self.verb, self.unit.unit)
        except Failed as error:
            if isinstance(error.result, UnitStatus):
                error.result = with_masked_log(self.machine, error.result)
            raise

    async def compare(self) -> list[str]:
        if self.verb in ("enable", "disable"):
            [now] = await show_units(self.machine, [self.unit.unit])
            is_as_planned = (now.startup == "enabled") == (self.verb == "enable")
            return [] if is_as_planned else [f"{now.unit} is {now.startup}, not {self.verb}d."]
        down = {unit.unit for unit in self.stopped}
        up = {unit.unit for unit in self.dependents} - down
        names = sorted({*down, *up, *(unit.unit for unit in self.needed)})
        return [
            f"{now.unit} is {now.state}."
            for now in (await show_units(self.machine, names) if names else [])
            if (not now.is_down if now.unit in down else now.is_broken or (now.unit in up and now.is_down))
        ]


@flux.undo("units_running")
class UnitsRunning(Undo):
    """Whether each unit was up."""

    units: dict[str, bool]
    drawn_in: list[str] = Field(default_factory=list)
    """Those that started only because the named one needs them. They stay up if anything else needs them by then."""

    async def fingerprint(self, machine: Machine) -> str:
        return " ".join(f"{unit.unit}={unit.is_down}" for unit in await show_units(machine, list(self.units)))

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        now = await show_units(machine, list(self.units))
        # A unit that the change did not leave otherwise than it was owes its present state to someone else.
        changed = [
            unit
            for unit, was_up in zip(now, self.units.values(), strict=True)
            if was_up == unit.is_down and (after is None or f"{unit.unit}={was_up}" in after.split())
        ]
        stops = [await UnitChange.of(machine, "stop", unit) for unit in changed if not unit.is_down]
        starts = [await UnitChange.of(machine, "start", unit) for unit in changed if unit.is_down]
        own = {unit.unit for unit in changed}
        changes = [change for change in stops if not self._is_still_needed(change, own)] + starts
        lost = sorted({unit.unit for change in changes for unit in change.stopped} - own)
        plans = [change.plan() for change in changes]

        async def apply() -> None:
            for change in changes:
                await change.apply()

        async def compare() -> list[str]:
            return [difference for change in changes for difference in await change.compare()]

        states = {change.unit.unit: change.verb == "stop" for change in changes} | dict.fromkeys(lost, True)
        return Plan(
            [effect for plan in plans for effect in plan.effects],
            apply,
            undo=UnitsRunning(units=states) if lost else None,
            destroys=bool(lost) or any(plan.destroys for plan in plans),
            warnings=[
                *(f"{name} has been started since, and would be stopped." for name in lost),
                *(warning for plan in plans for warning in plan.warnings),
            ],
            locks=[lock for plan in plans for lock in plan.locks],
            compare=compare,
            keeps_later_work=True,
            acts_as=sorted({f"flux.service.{verb}" for change in changes for verb in _verbs(change)}),
        )

    def _is_still_needed(self, stop: UnitChange, own: set[str]) -> bool:
        others = {unit.unit for unit in stop.dependents} - own
        return stop.unit.unit in self.drawn_in and bool(others or _for_connectivity([stop.unit]))


@flux.undo("unit_enabled")
class UnitEnabled(Undo):
    unit: str
    enabled: bool

    async def fingerprint(self, machine: Machine) -> str:
        return (await find_unit(machine, self.unit)).startup

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        unit = await find_unit(machine, self.unit)
        plan = await plan_startup(machine, unit, self.enabled)
        plan.keeps_later_work, plan.acts_as = True, [f"flux.service.{'enable' if self.enabled else 'disable'}"]
        if plan.effects and after not in (None, unit.startup):
            plan.destroys = True
            plan.warnings = [f"{unit.unit} was left {after}, and is {unit.startup} now.", *plan.warnings]
        else:
            plan.undo = None
        return plan


async def plan_startup(machine: Machine, unit: Unit, enabled: bool) -> Plan:
    # For these systemctl does nothing, and yet exits 0.
    if unit.startup in ("static", "generated", "transient", ""):
        raise Failed(
            f"{unit.unit} is {unit.startup or 'without a unit file'} on {machine.name}, so it has no such switch.",
            "Another unit, a timer or a socket starts it. service.status shows which.",
        )
    if (unit.startup == "enabled") == enabled:
        return Plan(result=unit)
    change = await UnitChange.of(machine, "enable" if enabled else "disable", unit)
    plan = change.plan(UnitEnabled(unit=unit.unit, enabled=not enabled))
    if not enabled and (file := await _linked_file(machine, unit)):
        plan.destroys, plan.undo = True, None
        plan.warnings = [*plan.warnings, f"The link to {file} goes too, and systemd then forgets the unit."]
    return plan


def with_masked_log(machine: Machine, status: UnitStatus) -> UnitStatus:
    return status.model_copy(update={"log": "\n".join(LogMask(machine.context).lines(status.log))})


def stale_file_warnings(unit: Unit) -> list[str]:
    if not unit.file_changed:
        return []
    return [f"{unit.path} has changed; systemd uses the old one until `systemctl daemon-reload`."]


def _verbs(change: UnitChange) -> list[Verb]:
    return [change.verb, "stop"] if change.stopped else [change.verb]


def _for_connectivity(units: Sequence[Unit]) -> list[str]:
    return [name for unit in units for name in unit.names if _CONNECTIVITY_UNITS.fullmatch(name)]


async def _linked_file(machine: Machine, unit: Unit) -> str | None:
    """Where the unit's file really is, if systemd knows it only through a link that `disable` removes."""
    real = (await machine.run(["readlink", "-f", "--", unit.path], ok=None)).text.strip()
    if "/systemd/system" in real:
        return None
    return real or "its file"
