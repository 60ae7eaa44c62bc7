"""Packages that were installed, upgraded or removed, from dpkg's log, rpm's database and pacman's log."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from opsgate_homelab.actions.scout.changes.results import HostChanges, bursts
from opsgate_homelab.system.formatting import counted
from opsgate_homelab.system.scripts import ScriptOutput

MOST_LINES = 20_000
MOST_WITH_VERSIONS = 3
RUN_PAUSE_SECONDS = 120
STEP_SECONDS = 20
"""A file that changed between two steps of a package manager, no further apart than this, is taken to be its work."""

# dpkg logs local time with no zone. Logs are first cut by day, with a day to spare for that.
_DPKG = r"""[ -s /var/lib/dpkg/status ] || exit 127
[ -r /var/log/dpkg.log ] || { echo "there is no readable /var/log/dpkg.log"; exit 1; }
unset TZ
for log in $(ls -tr /var/log/dpkg.log*); do
  case $log in *.gz) [ "$(stat -c %Y "$log")" -lt $start ] || zcat "$log" ;; *) cat "$log" ;; esac
done 2>/dev/null | awk -v day=$day '$1 >= day && ($3 != "status" || $4 ~ /^(installed|config-files|not-installed)$/)' |
tail -n $most | while read -r date time rest; do
  [ "$date ${time%%:*}" = "$hour" ] || { hour="$date ${time%%:*}"; zone=$(date -d "$date $time" +%z); }
  echo "${date}T$time$zone $rest"
done"""
# Asked about a database that is not there, rpm would make one.
_RPM = r"""command -v rpm >/dev/null && [ -n "$(ls "$(rpm -E '%{_dbpath}' 2>/dev/null)" 2>/dev/null)" ] || exit 127
all=$(rpm -qa --nodigest --nosignature --qf '%{INSTALLTIME} %{NAME} %{VERSION}-%{RELEASE}\n') || exit
[ -n "$all" ] || exit 127
echo "$all" | awk -v start=$start '$1 >= start'"""
_PACMAN = r"""[ -e /var/log/pacman.log ] || exit 127
[ -r /var/log/pacman.log ] || { echo "the user may not read /var/log/pacman.log"; exit 1; }
awk -v day=$day 'substr($1, 2, 10) >= day && $2 == "[ALPM]"' /var/log/pacman.log | tail -n $most"""

_DPKG_VERBS = {"install": "installed", "upgrade": "upgraded", "remove": "removed", "purge": "purged"}
_PACMAN_STEP = re.compile(r"\[(\S+)\] \[ALPM\] (?:((?:re)?installed|upgraded|downgraded|removed) (\S+) \((.+)\)$)?")
_TELLING = re.compile(
    r"linux|kernel|(pve|proxmox)-kernel|docker|containerd|podman|openssh|systemd$|zfs|nvidia|g?libc6?$"
)


class PackageStep(NamedTuple):
    """A line of a log. One without a verb shows only that the manager was at work."""

    at: float
    verb: str = ""
    name: str = ""
    version: str = ""


@dataclass
class PackageRun:
    steps: list[PackageStep]
    """In order of time."""
    files: int = 0
    """How many it changed under /etc."""

    def covers(self, moment: float) -> bool:
        after = bisect_left(self.steps, moment, key=lambda step: step.at)
        around = [step.at for step in self.steps[max(after - 1, 0) : after + 1]]
        return moment in around or (len(around) == 2 and around[1] - around[0] <= STEP_SECONDS)


def package_scripts(changes: HostChanges) -> dict[str, str]:
    values = f"start={changes.start} day={changes.since - timedelta(days=1):%Y-%m-%d} most={MOST_LINES}\n"
    return {"dpkg": values + _DPKG, "rpm": values + _RPM, "pacman": values + _PACMAN}


def parse_runs(changes: HostChanges, outputs: dict[str, ScriptOutput]) -> list[PackageRun]:
    parsers = {"dpkg": _dpkg_step, "rpm": _rpm_step, "pacman": _pacman_step}
    present = {name: outputs[name] for name in parsers if not outputs[name].missing}
    if not present:
        changes.unseen["packages"] = "no dpkg, rpm or pacman"
    steps = []
    for name, output in present.items():
        if not output.ok:
            changes.unseen[f"{name}'s packages"] = output.reason
            continue
        if name == "rpm":
            changes.unseen["removed packages"] = "rpm keeps no record of them"
        elif len(output.lines) >= MOST_LINES:
            changes.unseen["older packages"] = f"only the last {MOST_LINES} lines of {name}'s log were read"
        for line in output.lines:
            try:
                steps.append(parsers[name](line))
            except ValueError:  # a crash leaves half a line
                continue
    recent = (step for step in steps if step.at >= changes.start)
    runs = map(PackageRun, bursts(recent, lambda step: step.at, RUN_PAUSE_SECONDS))
    return [run for run in runs if any(step.verb for step in run.steps)]


def add_runs(changes: HostChanges, runs: list[PackageRun]) -> None:
    for run in runs:
        last = {step.name: step for step in run.steps if step.verb}
        packages = sorted(last.values(), key=lambda step: (not _TELLING.match(step.name), step.name))
        if len(packages) <= MOST_WITH_VERSIONS:
            what, names = ", ".join(f"{step.verb} {step.name} {step.version}" for step in packages), []
        else:
            verbs = Counter(step.verb for step in packages).most_common()
            what, names = ", ".join(f"{verb} {count}" for verb, count in verbs), [step.name for step in packages]
        if run.files:
            what += f", with {counted(run.files, 'file')} under /etc"
        changes.add(run.steps[-1].at, "package", "", what, names, len(packages))


def _dpkg_step(line: str) -> PackageStep:
    stamp, action, *words = line.split()
    at = datetime.fromisoformat(stamp).timestamp()
    if action not in _DPKG_VERBS:
        return PackageStep(at)
    package, old, new = words
    verb, version = _DPKG_VERBS[action], new if action == "install" else old
    if action == "upgrade" and old == new:
        verb = "reinstalled"
    elif action == "upgrade":
        version = f"{old} -> {new}"
    return PackageStep(at, verb, package.partition(":")[0], version)


def _rpm_step(line: str) -> PackageStep:
    at, name, version = line.split()
    return PackageStep(int(at), "installed or upgraded", name, version)


def _pacman_step(line: str) -> PackageStep:
    if not (found := _PACMAN_STEP.match(line)):
        raise ValueError(line)
    return PackageStep(datetime.fromisoformat(found[1]).timestamp(), *(part or "" for part in found.groups()[1:]))
