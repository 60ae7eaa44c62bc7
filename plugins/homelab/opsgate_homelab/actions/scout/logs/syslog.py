from functools import partial

from opsgate import Context, Page
from opsgate_homelab.actions.scout.logs.concealing import read_concealed
from opsgate_homelab.actions.scout.logs.inputs import LastLinesInput
from opsgate_homelab.logs.records import HostLogRow, read_hosts
from opsgate_homelab.logs.syslog import AUTH, SYSLOG, read_log
from opsgate_homelab.tools import scout


@scout.read("logs", "syslog", scope="fleet")
async def syslog(context: Context, params: LastLinesInput) -> Page[HostLogRow]:
    """Read the last lines of the system log: /var/log/syslog or messages, or else the journal.

    `grep` applies to the whole log and its last rotation, and then each host's last `lines` are taken.
    """
    return await read_hosts(context, params.host, partial(read_concealed, partial(read_log, SYSLOG, params)))


@scout.read("logs", "auth", scope="fleet")
async def auth(context: Context, params: LastLinesInput) -> Page[HostLogRow]:
    """Read the last logins and uses of sudo: /var/log/auth.log or secure, or else the journal.

    `grep` applies to the whole log and its last rotation, and then each host's last `lines` are taken.
    """
    return await read_hosts(context, params.host, partial(read_concealed, partial(read_log, AUTH, params)))
