import re
from functools import partial

from opsgate import Context, HostInput, Machine, NotFound, Page, Word, flags
from opsgate_homelab.actions.scout.logs.concealing import read_concealed
from opsgate_homelab.logs.journal import last_records, time_options
from opsgate_homelab.logs.lines import TimedLogInput
from opsgate_homelab.logs.records import HostLogRow, LogRecord, Priority, read_hosts
from opsgate_homelab.system import systemd
from opsgate_homelab.tools import scout


class JournalInput(HostInput, TimedLogInput):
    unit: Word | None = None
    priority: Priority | None = None


@scout.read("logs", "journal", scope="fleet")
async def journal(context: Context, params: JournalInput) -> Page[HostLogRow]:
    """Read the last lines of systemd's journal.

    `unit` may be a glob, and `priority` includes all that is worse. Every filter applies to the whole journal, and
    then each host's last `lines` are taken. `grep` looks at the message and the program's name.
    """
    return await read_hosts(context, params.host, partial(read_concealed, partial(_read, params)))


async def _read(params: JournalInput, machine: Machine) -> list[LogRecord]:
    filters = [*time_options(params.since_time, params.until_time), *flags(priority=params.priority)]
    records = await last_records(machine, params, [*filters, *flags(unit=params.unit)])
    if not records and params.unit and not re.search(r"[*?\[]", params.unit):
        try:
            await systemd.find_unit(machine, params.unit)
        except NotFound as error:
            if not (filters or params.grep):
                raise
            machine.context.note(f"{error.message} {error.hint}")  # it may have logged before it was removed
    return records
