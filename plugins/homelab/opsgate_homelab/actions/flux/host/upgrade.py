import math
import re
from dataclasses import dataclass, field
from typing import get_args

from pydantic import Field

from opsgate import Failed, Machine, OpsError, Plan
from opsgate_homelab.actions.flux.host.rebooting import LOCK, Rebooted, RebootInput, reboot_and_wait, reboot_warnings
from opsgate_homelab.system.boots import runs_the_gateway
from opsgate_homelab.system.formatting import clipped, counted
from opsgate_homelab.system.packages import FIND_MANAGER
from opsgate_homelab.system.reboot import READ_REBOOT, reboot_reason
from opsgate_homelab.system.upgrades.manager import HostPackages, kept_config_files
from opsgate_homelab.system.upgrades.transaction import Transaction, Verb
from opsgate_homelab.tools import flux

MOST_WITH_VERSIONS = 30
FAILURE_LINES = 25

_RESTARTS = {
    r"docker(\.io|-ce)?|moby-engine|containerd(\.io)?": "Docker may restart, and its containers with it.",
    r"openssh-server|dropbear": "sshd will restart. The upgrade goes on even if the link breaks.",
}


class UpgradeInput(RebootInput):
    reboot: bool = False


class Upgraded(Rebooted):
    held: list[str] = Field(default_factory=list)
    """They have a newer version, which a hold, a dependency or a phased rollout keeps back."""
    kept_config_files: list[str] = Field(default_factory=list)
    """The package's version of each lies beside it, as .dpkg-dist or .rpmnew."""
    rebooted: bool | None = None
    reboot_needed: bool | None = None
    reboot_reason: str | None = None
    output: str | None = None
    """The package manager's last lines, if it failed."""


@flux.change("host", "upgrade", destroys=True)
async def upgrade(machine: Machine, params: UpgradeInput) -> Plan:
    """Upgrade all packages with apt or dnf, on hosts in turn. With `reboot`, also reboot those that need it.

    The plan comes from today's package lists, and exactly that is installed. Nothing prompts, edited config files are
    kept, and half-configured packages are mended. It runs on whatever happens to the link, with no time limit. A
    failure leaves later hosts alone. It needs sudo. `wait_seconds` is as for host.reboot.
    """
    await machine.read_ahead(_find_manager(machine), _pending_reboot(machine))
    packages = HostPackages.of(machine, await _find_manager(machine))
    reason = await _pending_reboot(machine)
    planned = await packages.preview()
    effects, warnings = _effects(planned), _warnings(machine, planned)
    may_reboot = params.reboot and bool(effects or reason)
    if may_reboot and await runs_the_gateway(machine):
        may_reboot = False
        warnings.append(f"{machine.name} will not be rebooted, since the gateway runs on it.")
    if may_reboot:
        effects.append(f"reboot, since {reason}" if reason else "reboot, if the upgrade makes that necessary")
        warnings += await reboot_warnings(machine)
    known = Upgraded(held=planned.held, reboot_reason=reason)
    if reason or planned.is_empty:  # otherwise only the upgrade will tell
        known.reboot_needed = bool(reason)
    run = UpgradeRun(packages, planned, may_reboot, params.wait_seconds)
    return Plan(
        effects,
        run.apply,
        basis=[*map(repr, planned.changes), *planned.half_configured, f"reboot={may_reboot}"],
        locks=[LOCK],
        warnings=warnings,
        result=known,
        compare=run.compare,
        acts_as=["flux.host.reboot"] if may_reboot else [],
        time_limit=math.inf,
        in_turn=True,
    )


@dataclass
class UpgradeRun:
    packages: HostPackages
    planned: Transaction
    may_reboot: bool
    wait_seconds: int
    differences: list[str] = field(default_factory=list)

    async def apply(self) -> Upgraded:
        machine = self.packages.machine
        result = Upgraded(held=self.planned.held, rebooted=False)
        if not self.planned.is_empty:
            result.kept_config_files = await self._install()
        result.reboot_reason = await _pending_reboot(machine)
        result.reboot_needed = result.reboot_reason is not None
        if not (self.may_reboot and result.reboot_needed):
            return result
        rebooted = {"rebooted": True, "reboot_needed": False}
        try:
            return result.model_copy(update=dict(await reboot_and_wait(machine, self.wait_seconds)) | rebooted)
        except OpsError as error:
            error.message = f"The packages are up to date. {error.message}"
            if error.result:
                error.result = result.model_copy(update=dict(error.result) | rebooted)
            raise

    async def compare(self) -> list[str]:
        return self.differences

    async def _install(self) -> list[str]:
        """Returns the config files that were kept."""
        packages, machine = self.packages, self.packages.machine
        async with machine.context.stoppable():
            await machine.context.progress(f"Fetching package lists on {machine.name}")
            self._require_as_planned(await packages.refresh())
            before = await packages.installed()
        await machine.context.progress(f"Upgrading {machine.name}")
        output = await packages.upgrade()
        if output.exit_code:
            streams = (machine.context.mask(text).splitlines() for text in (output.stdout, output.stderr))
            raise Failed(
                f"{packages.name} exited with code {output.exit_code} on {machine.name}, perhaps part of the way.",
                "Its last lines say why. Once that is mended, host.upgrade finishes what is left.",
                result=Upgraded(output="\n".join(line for lines in streams for line in lines[-FAILURE_LINES:])),
            )
        self.differences = self.planned.differences(before, await packages.installed())
        return kept_config_files(output)

    def _require_as_planned(self, now: Transaction) -> None:
        """Earlier hosts may have taken long, and repositories move on."""
        if unplanned := sorted(set(now.changes) - set(self.planned.changes)):
            difference = "would also " + ", ".join(f"{change.verb} {change}" for change in unplanned[:10])
        elif now.fetch_errors and now.changes != self.planned.changes:
            difference = f"would do less, since a list could not be fetched: {now.fetch_errors[0]}"
        else:
            return
        raise Failed(
            f"Nothing was installed on {self.packages.machine.name}: the upgrade is no longer the one that was "
            f"planned. It {difference}.",
            "Repeat the call for a new plan.",
        )


async def _find_manager(machine: Machine) -> str:
    return (await machine.shell(FIND_MANAGER, ok=None)).text.strip()


async def _pending_reboot(machine: Machine) -> str | None:
    facts = await machine.shell(READ_REBOOT, env={"LC_ALL": "C"}, ok=None, repeatable=True)
    return reboot_reason(facts.text.splitlines())


def _effects(planned: Transaction) -> list[str]:
    effects = []
    if planned.half_configured:
        effects.append(f"finish installing what is half-configured: {', '.join(planned.half_configured)}")
    for verb in get_args(Verb):
        if changes := [change for change in planned.changes if change.verb == verb]:
            listed = [str(change) if len(changes) <= MOST_WITH_VERSIONS else change.name for change in changes]
            effects.append(f"{verb} {counted(len(changes), 'package')}: {', '.join(listed)}")
    return effects


def _warnings(machine: Machine, planned: Transaction) -> list[str]:
    names = [*planned.half_configured, *(change.name for change in planned.changes if change.verb != "remove")]
    warnings = [warning for pattern, warning in _RESTARTS.items() if any(re.fullmatch(pattern, n) for n in names)]
    if errors := [clipped(machine.context.mask(error)) for error in planned.fetch_errors]:
        more = f" (and {counted(len(errors) - 1, 'more error')})" if len(errors) > 1 else ""
        warnings.append(f"Fetching the package lists gave an error, so more may be pending: {errors[0]}{more}")
    return warnings
