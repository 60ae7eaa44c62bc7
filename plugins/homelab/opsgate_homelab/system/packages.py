"""Asking a host's package manager which upgrades are pending. It needs no root, and fetches nothing."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from opsgate import Failed, HostResult, Machine
from opsgate_homelab.system.scripts import ScriptOutput, run_scripts


@dataclass(frozen=True)
class PackageManager:
    list_command: str
    ok_codes: tuple[int, ...]
    row_pattern: str
    """Matches one package in the output of `list_command`."""
    list_files: str
    """Globs for the package lists that it has fetched."""
    refresh_command: str
    """What a user runs to fetch those lists again."""
    marks_security: bool = False


MANAGERS = {
    "apt-get": PackageManager(
        "apt-get --simulate -o Debug::NoLocking=1 dist-upgrade",
        (0,),
        r"Inst (?P<name>\S+) (?:\[(?P<installed>\S+)\] )?\((?P<available>\S+) (?P<origin>[^)]*)\).*",
        "/var/lib/apt/lists/*_Packages* /var/lib/apt/lists/*Release",
        "apt-get update",
        marks_security=True,
    ),
    "dnf": PackageManager(
        "dnf --quiet --cacheonly check-update",
        (0, 100),
        r"(?P<name>\S+)\.\w+ +(?P<available>\d\S*-\S+) +(?P<origin>\S+) *",
        "/var/cache/dnf/*.solv /var/cache/libdnf5/*/solv/*.solv",
        "dnf makecache",
    ),
    "zypper": PackageManager(
        "zypper --quiet --no-refresh --non-interactive list-updates",
        (0,),
        r"v +\| (?P<origin>.*?) +\| (?P<name>\S+) +\| (?P<installed>\S+) +\| (?P<available>\S+) +\|.*",
        "/var/cache/zypp/solv/*/solv",
        "zypper refresh",
    ),
    "apk": PackageManager(
        "apk version -l '<'",
        (0,),
        r"(?P<name>\S+)-(?P<installed>\d[^\s-]*-r\d+) +< (?P<available>\S+) *",
        "/var/cache/apk/APKINDEX*",
        "apk update",
    ),
    # pacman exits 1 when there is nothing to list.
    "pacman": PackageManager(
        "pacman -Qu",
        (0, 1),
        r"(?P<name>\S+) (?P<installed>\S+) -> (?P<available>\S+)",
        "/var/lib/pacman/sync/*.db",
        "pacman -Syu",
    ),
}
FIND_MANAGER = f"for name in {' '.join(MANAGERS)}; do command -v $name >/dev/null && echo $name && break; done; :"
"""A script that prints the host's key in `MANAGERS`, or nothing."""


class Package(HostResult):
    name: str
    installed: str | None
    available: str
    security: bool | None
    """Only apt says."""


@dataclass(frozen=True)
class PendingPackages:
    packages: list[Package]
    lists_age_days: int | None
    """None if the host has no package lists."""


async def list_pending(machine: Machine, manager_name: str) -> PendingPackages:
    manager = MANAGERS[manager_name]
    # A list's modification time is the server's, and its change time is when it was fetched.
    scripts = {"list": manager.list_command, "fetched": f"stat -c %Z {manager.list_files}"}
    outputs = await run_scripts(machine, scripts, machine.context.limits.timeout)
    listed = outputs["list"]
    if listed.exit_code not in manager.ok_codes or listed.text.startswith("error:"):
        cause = listed.lines[-1] if listed.lines else listed.reason
        hint = f"The user can run `{manager.refresh_command}` there."
        raise Failed(f"{manager_name} failed on {machine.name}: {cause}", hint)
    return PendingPackages(parse_packages(manager_name, listed.lines, machine.name), _age_days(outputs["fetched"]))


def parse_packages(manager_name: str, lines: Iterable[str], host: str) -> list[Package]:
    manager = MANAGERS[manager_name]
    found = []
    for line in lines:
        if line.lower().startswith("obsoleting"):  # dnf goes on to list some of them again
            break
        if match := re.fullmatch(manager.row_pattern, line):
            found.append(
                Package(
                    host=host,
                    name=match["name"],
                    installed=match.groupdict().get("installed"),
                    available=match["available"],
                    security="security" in match["origin"].lower() if manager.marks_security else None,
                )
            )
    return found


def _age_days(fetched: ScriptOutput) -> int | None:
    times = [int(line) for line in fetched.lines if line.isdigit()]
    return max(int(time.time() - max(times)) // 86400, 0) if times else None
