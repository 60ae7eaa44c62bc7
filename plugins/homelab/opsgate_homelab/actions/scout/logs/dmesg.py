import re
from collections.abc import Iterator
from functools import partial

from opsgate import Context, Denied, Failed, Machine, MissingProgram, Page
from opsgate_homelab.actions.scout.logs.inputs import LastLinesInput
from opsgate_homelab.logs.journal import last_records
from opsgate_homelab.logs.records import HostLogRow, LogRecord, matching, read_hosts
from opsgate_homelab.logs.showing import LogMask
from opsgate_homelab.tools import scout

_LINE = re.compile(r"(?:<(\d+)>)?(?:\[ *(\d+\.\d+)\] ?)?(.*)")
_REFUSED = re.compile("not permitted|Permission denied")


@scout.read("logs", "dmesg", scope="fleet")
async def dmesg(context: Context, params: LastLinesInput) -> Page[HostLogRow]:
    """Read the kernel's last messages.

    `grep` applies to the whole buffer, and then each host's last `lines` are taken. Times are reckoned from the
    boot, so they are early on a host that has been suspended.
    """
    return await read_hosts(context, params.host, partial(_read, params))


async def _read(params: LastLinesInput, machine: Machine) -> list[LogRecord]:
    argv = ["dmesg", "-r"]  # the one form that util-linux and busybox share
    done = await machine.run(argv, env={"LC_ALL": "C"}, ok=None)
    if done.exit_code and _REFUSED.search(done.error_text):
        if not machine.host.sudo:
            return await _from_journal(params, machine)
        done = await machine.run(argv, sudo=True, ok=None)
    if done.exit_code:
        raise Failed(f"dmesg failed on {machine.name}: {done.error_text.strip()[-500:]}")
    booted = await machine.run(["grep", "^btime ", "/proc/stat"], ok=None)
    records = parse(done.text, None if booted.exit_code else int(booted.text.split()[1]))
    mask = LogMask(machine.context)
    return [shown for record in records if (shown := matching(mask, record, params.grep))][-params.lines :]


async def _from_journal(params: LastLinesInput, machine: Machine) -> list[LogRecord]:
    try:
        records = await last_records(machine, params, ["--dmesg"])
    except (Denied, MissingProgram):
        records = None
    # A container's journal has no kernel messages at all.
    if records is None or not (records or params.grep):
        hint = "The user can set `sudo: true` on that host in the config."
        raise Denied(f"The user on {machine.name} may not read the kernel's messages.", hint)
    machine.context.note(f"{machine.name}: this user may not run dmesg, so this is the journal's copy.")
    return records


def parse(text: str, booted: float | None) -> Iterator[LogRecord]:
    time = None
    for found in filter(None, map(_LINE.fullmatch, filter(None, text.split("\n")))):
        level, seconds, message = found.groups()
        if seconds and booted is not None:  # a line without a time gets that of the line before
            time = booted + float(seconds)
        yield LogRecord(time, "", message, int(level) % 8 if level else None)  # the higher bits are the facility
