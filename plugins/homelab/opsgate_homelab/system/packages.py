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


def _check_update(dnf: str) -> str:
    """dnf skips a repository without a list in silence, so a first try has it fail there, and name that."""
    check = f"{dnf} --quiet --cacheonly check-update"
    return f"{check} '--setopt=*.skip_if_unavailable=0'; code=$?; [ $code = 1 ] || exit $code; {check}"


_DNF_ROW = r"(?P<name>\S+)\.\w+ +(?P<available>\d\S*-\S+) +(?P<origin>\S+) *"
_DNF_HAS_UPDATES = 100
_APT_KEPT_BACK = re.compile(r"The following \w+ have been (?:kept back|deferred).*\n((?: .*\n)+)")
_MISSING_LIST = re.compile(r"""(?:no cache for(?: repository)?|database file for) ['"]([^'"]+)""")

# A status is three letters: what is wanted, the state, and R if the package must be installed again.
LIST_UNFINISHED = "dpkg-query -Wf '${db:Status-Abbrev} ${binary:Package}\\n' | awk '$1 ~ /^.([HUFWt]|.R)/ {print $2}'"
"""A script that prints the packages whose installation dpkg began and did not finish."""

MANAGERS = {
    "apt-get": PackageManager(
        "apt-get --simulate --fix-broken --verbose-versions -o Debug::NoLocking=1 dist-upgrade",
        (0,),
        r"Inst (?P<name>\S+) (?:\[(?P<installed>\S+)\] )?\((?P<available>\S+) (?P<origin>[^)]*)\).*",
        "/var/lib/apt/lists/*_Packages* /var/lib/apt/lists/*Release",
        "apt-get update",
        marks_security=True,
    ),
    "dnf": PackageManager(
        _check_update("dnf"), (0, _DNF_HAS_UPDATES), _DNF_ROW, "/var/cache/dnf/*.solv", "dnf makecache"
    ),
    # Left to itself, dnf5 copies root's lists for a plain user once, and then keeps to that copy.
    "dnf5": PackageManager(
        _check_update("dnf5 --setopt=cachedir=/var/cache/libdnf5 '--setopt=*.build_cache=0'"),
        (0, _DNF_HAS_UPDATES),
        _DNF_ROW,
        "/var/cache/libdnf5/*/repodata/repomd.xml",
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
        r"(?P<name>\S+) (?P<installed>\S+) -> (?P<available>\S+)(?P<held> \[.*\])?",
        "/var/lib/pacman/sync/*.db",
        "pacman -Syu",
    ),
}
FIND_MANAGER = f"""for name in {" ".join(MANAGERS)}; do
  path=$(command -v $name) || continue
  case $(readlink -f "$path") in */dnf5) echo dnf5;; *) echo $name;; esac
  break
done"""
"""A script that prints the host's key in `MANAGERS`, or nothing."""


class Package(HostResult):
    name: str
    installed: str | None
    available: str
    security: bool | None
    """Only apt says."""
    held: bool = False
    """A plain upgrade would leave it: apt keeps it back, or pacman ignores it."""


@dataclass(frozen=True)
class PendingPackages:
    packages: list[Package]
    lists_age_days: int | None
    """None if the host has no package lists."""
    missing_lists: list[str]
    """Repositories whose packages the manager could not look at."""
    half_configured: list[str]


async def list_pending(machine: Machine, manager_name: str) -> PendingPackages:
    manager = MANAGERS[manager_name]
    # A list's modification time is the server's, and its change time is when it was fetched.
    scripts = {"list": manager.list_command, "fetched": f"stat -c %Z {manager.list_files}"}
    scripts["unfinished"] = LIST_UNFINISHED if manager_name == "apt-get" else ":"
    outputs = await run_scripts(machine, scripts, machine.context.limits.timeout)
    listed = outputs["list"]
    if listed.exit_code not in manager.ok_codes or any(line.startswith("error:") for line in listed.lines):
        cause = listed.lines[-1] if listed.lines else listed.reason
        hint = f"The user can run `{manager.refresh_command}` there, as root."
        raise Failed(f"{manager_name} failed on {machine.name}: {cause}", hint)
    packages = parse_packages(manager_name, listed.lines, machine.name)
    if listed.exit_code == _DNF_HAS_UPDATES and not packages:
        hint = "The user can run `dnf check-update` there."
        raise Failed(f"dnf has updates on {machine.name}, but lists none as an upgrade of a package.", hint)
    unfinished = [line for line in outputs["unfinished"].lines if " " not in line]  # any other is a warning
    missing = sorted(set(_MISSING_LIST.findall(listed.text)))
    return PendingPackages(packages, _age_days(outputs["fetched"]), missing, unfinished)


def parse_packages(manager_name: str, lines: Iterable[str], host: str) -> list[Package]:
    manager = MANAGERS[manager_name]
    text = "".join(f"{line}\n" for line in lines)
    found = []
    for line in re.sub(r"(?m)^(\S+\.\w+) *\n +", r"\1 ", text).split("\n"):  # dnf 4 wraps a row after a long name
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
                    held=bool(match.groupdict().get("held")),
                )
            )
    kept_back = re.findall(r"(\S+) \((\S+) => (\S+)\)", "".join(_APT_KEPT_BACK.findall(text)))
    return found + [
        Package(host=host, name=name, installed=installed, available=available, security=None, held=True)
        for name, installed, available in kept_back
    ]


def _age_days(fetched: ScriptOutput) -> int | None:
    times = [int(line) for line in fetched.lines if line.isdigit()]
    return max(int(time.time() - max(times)) // 86400, 0) if times else None
