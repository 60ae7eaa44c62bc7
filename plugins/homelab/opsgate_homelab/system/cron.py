"""cron's and anacron's tables: their jobs, and when each is due."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

ANACRONTAB = "/etc/anacrontab"

# Users' tables are where Debian, openSUSE, Fedora, Alpine and the BSDs keep them. Only cronie has `cronnext`.
READ_CRON = f"""spools='/var/spool/cron/crontabs /var/spool/cron/tabs /var/spool/cron /etc/crontabs /var/cron/tabs'
show() {{ echo "table $1"; sed 's/^/| /'; echo; }}
tables() {{
  for file do
    [ -f "$file" ] || continue
    if [ -r "$file" ]; then show "$file" <"$file"; else echo "closed $file"; fi
  done
}}
tables /etc/crontab /etc/cron.d/*
command -v anacron >/dev/null && tables {ANACRONTAB}
for spool in $spools; do
  [ -d $spool ] && [ ! -L $spool ] || continue
  if [ -r $spool ]; then tables $spool/*; else echo "closed $spool"; own=$spool/$(id -un); fi
done
[ -z "$own" ] || crontab -l 2>/dev/null | show "$own"
for file in /etc/cron.*ly/* /etc/periodic/*/*; do [ -f "$file" ] && [ -x "$file" ] && echo "script $file"; done
stat -c 'stamp %Y %s %n' /var/spool/anacron/* 2>/dev/null
command -v cronnext >/dev/null && echo cronie
[ -e /etc/debian_version ] && echo debian
ps -A -o comm= | grep -qE '(^|/)crond?$' && echo running
:"""
"""A script whose output `CronTables.parse` reads."""

READ_CRON_LOG = """journalctl --quiet --no-pager --output=short-unix --since=-32d --lines=30000 -t CRON -t CROND |
awk '/ CMD \\(/ {at = $1; sub(/^[^(]*/, ""); last[$0] = at} END {for (job in last) print last[job], job}'"""
"""A script whose output `parse_cron_log` reads."""

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VARIABLE = re.compile(r"""(\w+)\s*=\s*(["']?)(.*)\2""")
_WHEN = r"-?(?P<when>@\w+|(?:\S+\s+){4}\S+)\s+"
_USER_JOB = re.compile(_WHEN + r"(?P<command>.+)")
_SYSTEM_JOB = re.compile(_WHEN + r"(?P<user>\S+)\s+(?P<command>.+)")
_ANACRON_JOB = re.compile(r"(?P<period>\d+|@\w+)\s+\d+\s+(?P<name>\S+)\s+(?P<command>.+)")
_RUN_PARTS = re.compile(r"run-parts\b.* (/etc/(?:cron\.\w+ly|periodic/\w+))\b")
_PERIODS = {"1": "daily", "7": "weekly"}


@dataclass(frozen=True)
class CronJob:
    table: str
    schedule: str
    user: str
    command: str
    zone_name: str = ""
    """cronie's CRON_TZ."""
    anacron_ran: datetime | None = None

    @property
    def folder(self) -> str | None:
        """The folder of scripts that it runs, such as /etc/cron.daily."""
        found = _RUN_PARTS.search(self.command)
        return found[1] if found else None

    @property
    def has_times(self) -> bool:
        return self.table != ANACRONTAB and self.schedule != "@reboot"

    def due(self, now: datetime, *, previous: bool = False) -> datetime | None:
        """The next time after `now`, which is in the host's zone. None if there is none, or it cannot be told."""
        try:
            zone: tzinfo | None = ZoneInfo(self.zone_name) if self.zone_name else now.tzinfo
            times = CronSim(_NICKNAMES.get(self.schedule, self.schedule), now.astimezone(zone), reverse=previous)
            return next(times).astimezone(now.tzinfo)
        except (CronSimError, StopIteration, ZoneInfoNotFoundError, ValueError):
            return None

    @property
    def log_key(self) -> tuple[str, str]:
        """cron logs a command up to the first bare %, where its input begins."""
        return self.user, _plain(re.split(r"(?<!\\)%", self.command)[0])


@dataclass
class CronTables:
    tables: dict[str, list[str]] = field(default_factory=dict)
    closed: list[str] = field(default_factory=list)
    """Files and folders that this user may not read."""
    scripts: list[str] = field(default_factory=list)
    stamps: dict[str, datetime] = field(default_factory=dict)
    facts: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, lines: Iterable[str]) -> "CronTables":
        found = cls()
        table: list[str] = []
        for word, _, rest in (line.partition(" ") for line in lines):
            if word == "table":
                table = found.tables.setdefault(rest, [])
            elif word == "|":
                table.append(rest.strip())
            elif word == "closed":
                found.closed.append(rest)
            elif word == "script":
                found.scripts.append(rest)
            # anacron makes a job's stamp, empty, before it first runs the job.
            elif word == "stamp" and (stamp := re.fullmatch(r"(\d+) [1-9]\d* .*/(.+)", rest)):
                found.stamps[stamp[2]] = datetime.fromtimestamp(int(stamp[1]), UTC)
            else:
                found.facts.add(word)
        return found

    @property
    def is_running(self) -> bool:
        return "running" in self.facts

    def variables(self) -> Iterator[dict[str, str]]:
        for lines in self.tables.values():
            yield from ({found[1]: found[3]} for found in map(_VARIABLE.fullmatch, lines) if found)

    def jobs(self) -> list[CronJob]:
        jobs = [job for path, lines in self.tables.items() for job in self._jobs_in(path, lines)]
        by_anacron = {job.folder for job in jobs if job.table == ANACRONTAB}
        # Debian's own lines for those folders do nothing where anacron is installed.
        return [job for job in jobs if not (job.folder and job.folder in by_anacron and "anacron ||" in job.command)]

    def scripts_in(self, folder: str) -> list[str]:
        return [path for path in self.scripts if posixpath.dirname(path) == folder]

    def is_ignored(self, path: str) -> bool:
        """Debian's cron and run-parts pass over a name with a dot in it, such as backup.sh."""
        is_by_name = path.startswith("/etc/cron.") and "debian" in self.facts and "cronie" not in self.facts
        return is_by_name and not re.fullmatch(r"[\w-]+", posixpath.basename(path))

    def _jobs_in(self, path: str, lines: list[str]) -> Iterator[CronJob]:
        pattern = _SYSTEM_JOB if path == "/etc/crontab" or path.startswith("/etc/cron.d/") else _USER_JOB
        zone_name = ""
        for line in lines:
            if line.startswith("#"):
                continue
            if variable := _VARIABLE.fullmatch(line):
                if variable[1] == "CRON_TZ" and "cronie" in self.facts:
                    zone_name = variable[3]
            elif path == ANACRONTAB:
                if job := _ANACRON_JOB.fullmatch(line):
                    period = job["period"]
                    schedule = period[1:] if period.startswith("@") else _PERIODS.get(period, f"every {period} days")
                    ran = self.stamps.get(job["name"])
                    yield CronJob(path, f"{schedule}, by anacron", "root", job["command"], anacron_ran=ran)
            elif job := pattern.fullmatch(line):
                user = job.groupdict().get("user") or posixpath.basename(path)
                yield CronJob(path, " ".join(job["when"].split()), user, job["command"], zone_name)


def parse_cron_log(lines: Iterable[str]) -> dict[tuple[str, str], datetime]:
    """When each job last started, by its `log_key`."""
    found = (re.fullmatch(r"(\d+)\.\d+ \((\S+)\) CMD \((.*)\)", line) for line in lines)
    return {(row[2], _plain(row[3])): datetime.fromtimestamp(int(row[1]), UTC) for row in found if row}


def _plain(command: str) -> str:
    """cron logs a tab as ^I, and drops the backslash of an escaped %."""
    return " ".join(command.replace("^I", " ").replace("\\", "").split())
