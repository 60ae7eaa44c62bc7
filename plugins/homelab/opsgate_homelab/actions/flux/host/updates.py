import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import Field

from opsgate import Context, Failed, HostInput, HostResult, Machine, Page, Paged
from opsgate_homelab.system.parts import Part, run_parts
from opsgate_homelab.system.vitals import READ_REBOOT
from opsgate_homelab.tools import flux

STALE_DAYS = 7


@dataclass(frozen=True)
class Manager:
    command: str
    """Reads what the host already knows. It needs no root, and fetches nothing."""
    ok: tuple[int, ...]
    row: str
    lists: str
    refresh: str


MANAGERS = {
    "apt-get": Manager(
        "apt-get --simulate -o Debug::NoLocking=1 dist-upgrade",
        (0,),
        r"Inst (?P<name>\S+) (?:\[(?P<installed>\S+)\] )?\((?P<available>\S+) (?P<origin>[^)]*)\).*",
        "/var/lib/apt/lists/*_Packages* /var/lib/apt/lists/*Release",
        "apt-get update",
    ),
    "dnf": Manager(
        "dnf --quiet --cacheonly check-update",
        (0, 100),
        r"(?P<name>\S+)\.\w+ +(?P<available>\d\S*-\S+) +(?P<origin>\S+) *",
        "/var/cache/dnf/*.solv /var/cache/libdnf5/*/solv/*.solv",
        "dnf makecache",
    ),
    "zypper": Manager(
        "zypper --quiet --no-refresh --non-interactive list-updates",
        (0,),
        r"v +\| (?P<origin>.*?) +\| (?P<name>\S+) +\| (?P<installed>\S+) +\| (?P<available>\S+) +\|.*",
        "/var/cache/zypp/solv/*/solv",
        "zypper refresh",
    ),
    "apk": Manager(
        "apk version -l '<'",
        (0,),
        r"(?P<name>\S+)-(?P<installed>\d[^\s-]*-r\d+) +< (?P<available>\S+) *",
        "/var/cache/apk/APKINDEX*",
        "apk update",
    ),
    # pacman exits 1 when there is nothing to list.
    "pacman": Manager(
        "pacman -Qu",
        (0, 1),
        r"(?P<name>\S+) (?P<installed>\S+) -> (?P<available>\S+)",
        "/var/lib/pacman/sync/*.db",
        "pacman -Syu",
    ),
}
_WHICH = f"for name in {' '.join(MANAGERS)}; do command -v $name >/dev/null && echo $name && break; done; :"


class UpdatesInput(HostInput, Paged):
    limit: int = Field(50, ge=1, le=1000)


class Package(HostResult):
    name: str
    installed: str | None
    available: str
    security: bool | None
    """Only apt says."""


class HostUpdates(HostResult):
    manager: str | None = None
    pending: int | None = None
    security: int | None = None
    lists_age_days: int | None = None
    reboot_needed: bool | None
    reboot_reason: str | None
    note: str | None = None


class Updates(Page[Package]):
    hosts: list[HostUpdates]

    def text(self) -> str | None:
        return None if self.total else "\n".join(map(_summary, self.hosts))


@flux.read("host", "updates", scope="fleet")
async def updates(context: Context, params: UpdatesInput) -> Updates:
    """Pending package updates, security ones first, and whether a reboot is needed.

    It asks apt, dnf, zypper, apk or pacman what they already know. It fetches no package lists, and says how old
    they are. For container images, use compose.outdated.
    """
    answers, errors = await context.each(context.hosts(params.host), _pending, need_one=True)
    packages = sorted((row for _, rows in answers.values() for row in rows), key=lambda row: not row.security)
    return Updates(items=packages, hosts=[summary for summary, _ in answers.values()], errors=errors)


def parse_packages(manager: str, lines: Iterable[str], host: str) -> list[Package]:
    found = []
    for line in lines:
        if line.lower().startswith("obsoleting"):  # dnf goes on to list some of them again
            break
        if match := re.fullmatch(MANAGERS[manager].row, line):
            row = {"installed": None, **match.groupdict()}
            origin = row.pop("origin", None) or ""
            security = "security" in origin.lower() if manager == "apt-get" else None
            found.append(Package.model_validate({**row, "host": host, "security": security}))
    return found


async def _pending(machine: Machine) -> tuple[HostUpdates, list[Package]]:
    first = await run_parts(machine, {"manager": _WHICH, "reboot": READ_REBOOT})
    name, reboot = first["manager"].text, first["reboot"]
    reason = reboot.text or None if reboot.ok else None
    summary = HostUpdates(host=machine.name, reboot_needed=bool(reason) if reboot.ok else None, reboot_reason=reason)
    if name not in MANAGERS:
        summary.note = f"Packages were not checked: it has none of {', '.join(MANAGERS)}."
        return summary, []
    manager = MANAGERS[name]
    # A list's modification time is the server's, and its change time is when it was fetched.
    scripts = {"list": manager.command, "fetched": f"stat -c %Z {manager.lists}"}
    parts = await run_parts(machine, scripts, machine.context.limits.timeout)
    summary.manager, summary.lists_age_days = name.removesuffix("-get"), _age_days(parts["fetched"])
    listed = parts["list"]
    if listed.exit_code not in manager.ok or listed.text.startswith("error:"):
        said = listed.lines[-1] if listed.lines else listed.reason
        raise Failed(f"{name} failed on {machine.name}: {said}", f"The user can run `{manager.refresh}` there.")
    packages = parse_packages(name, listed.lines, machine.name)
    if summary.lists_age_days is None and not packages:
        summary.note = f"It has no package lists, so what is pending is unknown. `{manager.refresh}` fetches them."
        return summary, []
    if (summary.lists_age_days or 0) > STALE_DAYS:
        summary.note = f"Its package lists are old, so more may be pending. `{manager.refresh}` renews them."
    summary.pending = len(packages)
    summary.security = sum(bool(package.security) for package in packages) if name == "apt-get" else None
    return summary, packages


def _age_days(fetched: Part) -> int | None:
    times = [int(line) for line in fetched.lines if line.isdigit()]
    return max(int(time.time() - max(times)) // 86400, 0) if times else None


def _summary(host: HostUpdates) -> str:
    packages = host.note or f"No updates are pending, by package lists that are {host.lists_age_days} days old."
    return f"{host.host}: {packages}" + (f" A reboot is needed: {host.reboot_reason}." if host.reboot_needed else "")
