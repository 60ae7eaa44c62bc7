import asyncio
import json
from collections import defaultdict

from opsgate import ConfigError, Failed, HostInput, HostResult, Machine, Plan
from opsgate_homelab.actions.flux.compose.inputs import ProjectName
from opsgate_homelab.backup import catalog
from opsgate_homelab.backup.catalog import Backup
from opsgate_homelab.backup.restic import Restic
from opsgate_homelab.backup.restoring import RestoreUndo
from opsgate_homelab.rollout.held import live_updates
from opsgate_homelab.tools import flux


class PruneBackupsInput(HostInput):
    project: ProjectName | None = None


class PrunedBackups(HostResult):
    removed: int
    kept: int


@flux.change("backup", "prune", destroys=True)
async def prune(machine: Machine, params: PruneBackupsInput) -> Plan:
    """Remove a host's backups that `backup.keep` does not keep, for each project, and free their space.

    A backup that an undo still needs stays. So does everything in the repository that opsgate did not put there.
    """
    restic = await Restic.of(machine)
    if not (rules := restic.settings.keep.options()):
        hint = "The user adds `keep: {daily: 7, weekly: 4}` or the like to `backup` in the config."
        raise ConfigError(f"Nothing says which backups of {machine.name} to keep.", hint)
    own = [
        s
        for s in await catalog.snapshots(restic)
        if s.host == machine.name and params.project in (None, s.tags.get("project"))
    ]
    await machine.touch(*{path for snapshot in own for path in snapshot.paths})
    backups, unwanted, needed = catalog.complete(own), await _unwanted(restic, rules), await _needed_labels(machine)
    going = [backup for backup in backups if backup.manifest_snapshot in unwanted and backup.label not in needed]
    paired = {snapshot for backup in backups for snapshot in (backup.snapshot, backup.manifest_snapshot)}
    newest = {backup.project: backup.at for backup in reversed(backups)}
    # A later one may belong to a backup that is under way.
    parts = [s.id for s in own if s.id not in paired and s.at < newest.get(s.tags.get("project", ""), s.at)]
    ids = [*(b.manifest_snapshot for b in going), *(b.snapshot for b in going), *parts]
    result = PrunedBackups(removed=len(going), kept=len(backups) - len(going))

    async def apply() -> None:
        await restic.work("unlock", doing="Removing the locks of processes that have ended")
        await restic.work("forget", *ids, doing="Removing backups")
        # It exits with 0 where the server refuses.
        if {snapshot.id for snapshot in await catalog.snapshots(restic)}.intersection(ids):
            hint = "A server that only appends is pruned on the server itself."
            raise Failed(f"{restic.repository} did not let its backups be removed.", hint)
        async with machine.context.stoppable():
            await restic.work("prune", doing="Freeing their space")

    effects = [*_describe(going), *([f"remove {len(parts)} first passes and unfinished backups"] if parts else [])]
    spared = [backup.id for backup in backups if backup.manifest_snapshot in unwanted and backup not in going]
    warnings = [f"Kept, since an undo needs it: {', '.join(spared)}."] if spared else []
    return Plan(effects, apply, basis=ids, locks=["backup"], warnings=warnings, result=result)


async def _unwanted(restic: Restic, rules: list[str]) -> set[str]:
    """The manifests that restic's own reading of the rules would forget."""
    chosen = [f"--tag={catalog.TAG},{catalog.COMPLETE}", f"--host={restic.machine.name}", "--group-by=host,paths"]
    done = await restic.read("forget", "--dry-run", "--no-lock", "--json", *chosen, *rules)
    return {row["id"] for group in json.loads(done.text or "[]") or () for row in group.get("remove") or ()}


async def _needed_labels(machine: Machine) -> set[str]:
    restores = await asyncio.to_thread(machine.context.undos, RestoreUndo, machine.name)
    return {*(undo.label for undo in restores), *(update.backup for update in await live_updates(machine))} - {""}


def _describe(backups: list[Backup]) -> list[str]:
    by_project = defaultdict(list)
    for backup in backups:
        by_project[backup.project].append(f"{backup.id} ({backup.at:%Y-%m-%d %H:%M})")
    return [f"remove these backups of {project}: {', '.join(its)}" for project, its in sorted(by_project.items())]
