import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from opsgate import Context, Denied, Failed, HostInput, Machine, MissingProgram, NotFound, Page, Word
from opsgate_homelab.logs.lines import LogInput, TimedLogInput
from opsgate_homelab.logs.records import HostLogRow, Priority, Record, fits, merged, without_colour
from opsgate_homelab.system import systemd
from opsgate_homelab.tools import scout

MAX_ENTRY = 2**20

_FIELDS = "MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_COMM,_SYSTEMD_UNIT,UNIT,CONTAINER_ID,CONTAINER_NAME"
_LEVELS = {str(level): level for level in range(8)}
# JSON writes these characters as they are. A message with other bytes is a list of numbers, and always passes.
_PLAIN = re.compile(r"[ !#-\[\]-~]+")
_FILTERED = r"""
text=$1; shift
{ "$@" || echo "journalctl exited with code $?" >&2; } | LC_ALL=C grep -F -e "$text" -e '"MESSAGE":[' -e '"MESSAGE" : ['
exit 0
"""


class Journal(HostInput, TimedLogInput):
    unit: Word | None = None
    priority: Priority | None = None


class _Enough(Exception):
    """Stops journalctl."""


@scout.read("logs", "journal", scope="fleet")
async def journal(context: Context, params: Journal) -> Page[HostLogRow]:
    """Read the last lines of systemd's journal.

    `unit` may be a glob, and `priority` includes all that is worse. Every filter applies to the whole journal, and
    then each host's last `lines` are taken. `grep` looks at the message and the program's name.
    """
    return await merged(context, params.host, partial(_read, params))


async def _read(params: Journal, machine: Machine) -> list[Record]:
    filters = between(params.since_time, params.until_time)
    filters += [f"--priority={params.priority}"] if params.priority else []
    records = await last_records(machine, params, [*filters, *([f"--unit={params.unit}"] if params.unit else [])])
    if not records and params.unit and not re.search(r"[*?\[]", params.unit):
        try:
            await systemd.find_unit(machine, params.unit)
        except NotFound as error:
            if not (filters or params.grep):
                raise
            machine.context.note(f"{error.message} {error.hint}")  # it may have logged before it was removed
    return records


def between(since: datetime | None, until: datetime | None) -> list[str]:
    """As seconds since 1970, which no host's time zone changes."""
    bounds = (("since", since), ("until", until))
    return [f"--{name}=@{time.timestamp():.6f}" for name, time in bounds if time]


async def last_records(machine: Machine, params: LogInput, filters: Sequence[str]) -> list[Record]:
    """Read from the newest back, and only as far as it takes."""
    records: list[Record] = []

    def take(record: Record) -> None:
        if fits(machine.context, record, params.grep):
            records.append(record)
            if len(records) == params.lines:
                raise _Enough

    # With --since, --lines counts from the oldest entry in some versions of systemd.
    bounded = not params.grep and not any(option.startswith("--since") for option in filters)
    with suppress(_Enough):
        await scan(machine, ["--reverse", *([f"--lines={params.lines}"] * bounded), *filters], params.grep, take)
    return records[::-1]


async def scan(machine: Machine, options: Sequence[str], grep: str | None, take: Callable[[Record], None]) -> None:
    """Pass each entry to `take` as it arrives. `grep` only spares the link most entries that do not hold it."""
    sudo = await _needs_sudo(machine)
    rest = b""

    async def split(chunk: bytes) -> None:
        nonlocal rest
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[:MAX_ENTRY]
        for line in lines:
            try:
                entry = json.loads(line.decode(errors="replace")) if len(line) < MAX_ENTRY else None
            except ValueError:
                entry = None
            if entry:
                take(_record(entry))
            else:
                machine.context.note(f"{machine.name}: journal entries that are damaged or over 1 MiB were left out.")

    # Without --all, a long message is null.
    argv = ["journalctl", "--no-pager", "--output=json", "--all", f"--output-fields={_FIELDS}", *options]
    if grep and _PLAIN.fullmatch(grep):
        argv = ["sh", "-c", _FILTERED, "sh", grep, *argv]
    timeout = machine.context.limits.job_timeout
    done = await machine.run(argv, on_stdout=split, max_bytes=4096, sudo=sudo, ok=None, timeout=timeout)
    said = done.error_text.strip()
    if "Failed to add filter for units: No data available" in said:  # a glob that no unit fits
        return
    if done.exit_code or "journalctl exited" in said:
        raise Failed(f"journalctl failed on {machine.name}: {said[-500:]}")


async def _needs_sudo(machine: Machine) -> bool:
    """With JSON output, journalctl keeps quiet about what the user may not see, so this asks in plain text."""
    missing = MissingProgram(f"{machine.name} has no systemd journal.", "logs syslog reads its log files.")
    try:
        done = await machine.run(["journalctl", "--no-pager", "--system", "--lines=1"], env={"LC_ALL": "C"}, ok=None)
    except MissingProgram:
        raise missing from None
    if "No journal files were found" in done.error_text:
        raise missing
    barred = systemd.hides_journal(done.error_text)
    if barred and not machine.host.sudo:
        raise Denied(
            f"The user on {machine.name} may not read the journal.",
            "The user can add it to the group systemd-journal there, or set `sudo: true` on that host in the config.",
        )
    return barred


def _record(entry: dict[str, Any]) -> Record:
    source = entry.get("CONTAINER_NAME") or entry.get("SYSLOG_IDENTIFIER") or entry.get("_COMM")
    return Record(
        int(entry["__REALTIME_TIMESTAMP"]) / 1e6,
        _text(source)[:100],
        without_colour(_text(entry.get("MESSAGE"))).rstrip("\r\n"),
        _LEVELS.get(_text(entry.get("PRIORITY"))),
        _text(entry.get("UNIT") or entry.get("_SYSTEMD_UNIT")),
        _text(entry.get("CONTAINER_ID")),
    )


def _text(value: str | list[Any] | None) -> str:
    """A value that is not printable is a list of bytes, and a field that occurs twice is a list of values."""
    if not isinstance(value, list):
        return value or ""
    if all(isinstance(item, int) for item in value):
        return bytes(value).decode(errors="replace")
    return "\n".join(map(_text, value))
