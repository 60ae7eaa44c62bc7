from datetime import datetime

from pydantic import ByteSize

from opsgate import HostInput, HostResult, Machine, Paged
from opsgate_homelab.actions.flux.compose.inputs import ProjectName
from opsgate_homelab.backup import catalog
from opsgate_homelab.backup.restic import NoRepository, Restic
from opsgate_homelab.tools import flux


class ListBackupsInput(HostInput, Paged):
    project: ProjectName | None = None


class BackupRow(HostResult):
    backup_id: str
    project: str
    at: datetime
    size_bytes: ByteSize
    made_on: str
    """The host that it is of, where that is another."""
    detail: str


@flux.read("backup", "list")
async def list_backups(machine: Machine, params: ListBackupsInput) -> list[BackupRow]:
    """Each host's complete backups, newest first.

    They include those that a host no longer in the config left in its repository. With one `host`, those of all hosts.
    """
    try:
        backups = catalog.complete(await catalog.snapshots(await Restic.of(machine)))
    except NoRepository as error:
        machine.context.note(f"{error.message} {error.hint}")
        return []
    others = {host.name for host in machine.context.hosts(params.host)} - {machine.name}
    return [
        BackupRow(
            backup_id=backup.id,
            project=backup.project,
            at=backup.at.replace(microsecond=0),
            size_bytes=ByteSize(backup.size),
            made_on="" if backup.host == machine.name else backup.host,
            detail="what a restore replaced" if backup.is_replaced else "before an update" if backup.label else "",
        )
        for backup in backups
        if params.project in (None, backup.project) and backup.host not in others
    ]
