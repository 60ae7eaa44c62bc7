import re
from functools import partial

from opsgate import Context, HostInput, Machine, NotFound, Page, Word, flags
from opsgate_homelab.logs.journal import between, last_records
from opsgate_homelab.logs.lines import TimedLogInput
from opsgate_homelab.logs.records import HostLogRow, Priority, Record, merged
from opsgate_homelab.system import systemd
from opsgate_homelab.tools import scout


class Journal(HostInput, TimedLogInput):
    unit: Word | None = None
    priority: Priority | None = None


@scout.read("logs", "journal", scope="fleet")
async def journal(context: Context, params: Journal) -> Page[HostLogRow]:
    """Read the last lines of systemd's journal.

    `unit` may be a glob, and `priority` includes all that is worse. Every filter applies to the whole journal, and
    then each host's last `lines` are taken. `grep` looks at the message and the program's name.
    """
    return await merged(context, params.host, partial(_read, params))


async def _read(params: Journal, machine: Machine) -> list[Record]:
    filters = [*between(params.since_time, params.until_time), *flags(priority=params.priority)]
    records = await last_records(machine, params, [*filters, *flags(unit=params.unit)])
    if not records and params.unit and not re.search(r"[*?\[]", params.unit):
        try:
            await systemd.find_unit(machine, params.unit)
        except NotFound as error:
            if not (filters or params.grep):
                raise
            machine.context.note(f"{error.message} {error.hint}")  # it may have logged before it was removed
    return records
