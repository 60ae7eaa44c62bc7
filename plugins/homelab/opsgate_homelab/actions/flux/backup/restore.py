from pydantic import Field

from opsgate import Ambiguous, Machine, NotFound, Plan, Word, suggest
from opsgate_homelab.actions.flux.compose.inputs import ProjectInput, WatchInput
from opsgate_homelab.backup import catalog
from opsgate_homelab.backup.catalog import Backup
from opsgate_homelab.backup.drill import Drill
from opsgate_homelab.backup.restic import Restic
from opsgate_homelab.backup.restoring import Restoration
from opsgate_homelab.compose.stack import with_containers
from opsgate_homelab.compose.store import load_record
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.tools import flux


class ChosenBackupInput(ProjectInput, WatchInput):
    backup_id: Word | None = Field(None, description="Default: the newest")


@flux.change("backup", "restore", destroys=True, scope="find", risky_to_cancel=True)
async def restore(machine: Machine, params: ChosenBackupInput) -> Plan:
    """Put a project back as a backup has it: files, data and images. What that replaces is backed up first.

    It also works when the project is gone, and with `host` on any host that reaches the repository. A mount that
    other projects use, or that this one only reads, is restored only where it is missing.
    """
    restic = await Restic.of(machine)
    restoration = await Restoration.of(restic, await _chosen(restic, params), params.timeouts)
    if (moved_to := restoration.stack.record.moved_to) and not params.host:
        raise NotFound(
            f"{params.project} was moved from {machine.name} to {moved_to}.", "Say where it goes with `host`."
        )
    return restoration.plan()


@flux.change("backup", "verify", scope="find")
async def verify(machine: Machine, params: ChosenBackupInput) -> Plan:
    """A drill: restore a backup into fresh volumes, start a copy, wait for its health, and remove it again.

    The copy has no ports, labels, hooks, host powers or route out, and the project itself is not touched.
    """
    restic = await Restic.of(machine)
    return (await Drill.of(restic, await _chosen(restic, params), params.timeouts)).plan()


async def _chosen(restic: Restic, params: ChosenBackupInput) -> Backup:
    """Without `host`, the host that runs the project is meant, or else the one that the backup was made on.

    The backups that a project made where it was moved to count as those of the host that it left.
    """
    machine, project = restic.machine, params.project
    runs_here = project in await with_containers(await engine_of(machine), project)
    machine.is_second_choice = not runs_here
    known = catalog.complete(await catalog.snapshots(restic, lock=True))
    backups = [backup for backup in known if backup.project == project]
    if not backups:
        raise NotFound(f"{restic.repository} has no backup of {project}.", suggest(project, (b.project for b in known)))
    if params.backup_id:
        backups = [backup for backup in backups if backup.snapshot.startswith(params.backup_id)]
    else:
        backups = [backup for backup in backups if not backup.is_replaced]
    if not backups or (params.backup_id and len(backups) > 1):
        raise NotFound(f"{project} has no one backup {params.backup_id or 'to go by'}.", "backup.list shows the ids.")
    record = await load_record(machine, project)
    homes = [machine.name, *([record.moved_to] if record and params.host else [])]
    if own := [backup for backup in backups if backup.host in homes]:
        return own[0]
    if not (runs_here or params.host):
        raise NotFound(f"The backups of {project} were made on {backups[0].host}.", "Say where it goes with `host`.")
    if len(hosts := sorted({backup.host for backup in backups})) > 1:
        raise Ambiguous(f"{', '.join(hosts)} each have backups of a {project}.", "Say which with `backup_id`.")
    return backups[0]
