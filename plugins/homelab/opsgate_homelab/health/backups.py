"""The check for backups that failed or are overdue. It asks no repository."""

from collections.abc import Sequence
from datetime import UTC, datetime

from opsgate_homelab.backup.history import last_backups
from opsgate_homelab.compose import labels
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.health.findings import Checkup
from opsgate_homelab.settings import backup_settings
from opsgate_homelab.system.formatting import format_duration


async def check_backups(checkup: Checkup, rows: Sequence[ContainerSummary]) -> None:
    """Of the stacks that run. One that has never been backed up is left to the map: it may not be meant to be."""
    machine, running = checkup.machine, {labels.project_of(row) for row in rows if labels.is_up(row)}
    for project, last in sorted((await last_backups(machine)).items()):
        seconds = (datetime.now(UTC) - last.made).total_seconds() if last.made else 0
        newest = f"the newest is {format_duration(seconds)} old" if last.made else "there is no earlier one"
        if project not in running:
            continue
        if last.failure:
            kind, evidence = "backup_failed", f"its last backup failed, and {newest}: {checkup.quote(last.failure)}"
        elif seconds > backup_settings(machine).overdue_days * 86400:
            kind, evidence = "backup_overdue", f"of its backups, {newest}"
        else:
            continue
        checkup.add("warning", kind, project, evidence, "flux_write.backup.create", project=project)
