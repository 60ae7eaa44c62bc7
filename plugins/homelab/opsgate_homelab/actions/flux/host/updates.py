from pydantic import Field

from opsgate import Context, HostInput, HostResult, Machine, Page, Paged
from opsgate_homelab.system.packages import FIND_MANAGER, MANAGERS, Package, list_pending
from opsgate_homelab.system.reboot import READ_REBOOT, reboot_reason
from opsgate_homelab.system.scripts import run_scripts
from opsgate_homelab.tools import flux

STALE_DAYS = 7


class UpdatesInput(HostInput, Paged):
    limit: int = Field(50, ge=1, le=1000)


class HostPackageSummary(HostResult):
    manager: str | None = None
    pending: int | None = None
    security: int | None = None
    half_configured: list[str] = Field(default_factory=list)
    """Packages whose installation was begun and not finished."""
    lists_age_days: int | None = None
    reboot_needed: bool | None
    reboot_reason: str | None
    note: str | None = None


class PendingPackagesPage(Page[Package]):
    hosts: list[HostPackageSummary]

    def text(self) -> str | None:
        return None if self.total else "\n".join(map(_summary, self.hosts))


@flux.read("host", "updates", scope="fleet")
async def updates(context: Context, params: UpdatesInput) -> PendingPackagesPage:
    """Pending package updates, security ones first, and whether a reboot is needed.

    It asks apt, dnf, zypper, apk or pacman what they already know. It fetches no package lists, and says how old
    they are. `held` marks a package that a plain upgrade would leave. host.upgrade installs them. For container
    images, use compose.outdated.
    """
    answers, errors = await context.each(context.hosts(params.host), _pending, need_one=True)
    packages = sorted((row for _, rows in answers.values() for row in rows), key=lambda row: not row.security)
    return PendingPackagesPage(items=packages, hosts=[summary for summary, _ in answers.values()], errors=errors)


async def _pending(machine: Machine) -> tuple[HostPackageSummary, list[Package]]:
    outputs = await run_scripts(machine, {"manager": FIND_MANAGER, "reboot": READ_REBOOT})
    name, reboot = outputs["manager"].text, outputs["reboot"]
    summary = HostPackageSummary(host=machine.name, reboot_needed=None, reboot_reason=None)
    if reboot.ok:
        summary.reboot_reason = reboot_reason(reboot.lines)
        summary.reboot_needed = summary.reboot_reason is not None
    if name not in MANAGERS:
        summary.note = f"Packages were not checked: it has none of {', '.join(MANAGERS)}."
        return summary, []
    pending = await list_pending(machine, name)
    summary.manager = name.removesuffix("-get").removesuffix("5")
    summary.lists_age_days = pending.lists_age_days
    summary.half_configured = pending.half_configured
    if pending.half_configured:
        machine.context.note(
            f"Unless an upgrade is running on {machine.name} now, one was cut short or failed. host.upgrade mends that."
        )
    refresh = MANAGERS[name].refresh_command
    if pending.lists_age_days is None and not pending.packages:
        summary.note = f"It has no package lists, so what is pending is unknown. `{refresh}` as root fetches them."
        return summary, []
    if missing := ", ".join(pending.missing_lists):
        summary.note = f"It has no package list for {missing}, so more may be pending. `{refresh}` as root fetches it."
        if not pending.packages:
            return summary, []
    elif (pending.lists_age_days or 0) > STALE_DAYS:
        summary.note = f"Its package lists are old, so more may be pending. `{refresh}` as root renews them."
    summary.pending = len({*pending.half_configured} - {row.name for row in pending.packages}) + len(pending.packages)
    if MANAGERS[name].marks_security:
        summary.security = sum(1 for package in pending.packages if package.security)
    return summary, pending.packages


def _summary(host: HostPackageSummary) -> str:
    packages = host.note or f"No updates are pending, by package lists that are {host.lists_age_days} days old."
    if host.half_configured:
        packages = f"Half-configured: {', '.join(host.half_configured)}. {host.note or ''}".strip()
    reboot = f" A reboot is needed: {host.reboot_reason}." if host.reboot_needed else ""
    return f"{host.host}: {packages}{reboot}"
