"""The backups in a repository.

A backup is two snapshots: the data, and then a small manifest, whose tags name the first. Only the pair counts as
complete. Marking it so deletes nothing, and so works on a server that only appends.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from opsgate import Failed, together
from opsgate_homelab.backup.data import DataItem
from opsgate_homelab.backup.restic import Restic
from opsgate_homelab.compose.source import Source

TAG = "opsgate"
COMPLETE = "complete"
REPLACED = "replaced"
FORMAT = 1


class SavedImage(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str
    digest: str = ""
    """Empty for one that was built on the host."""


class Manifest(BaseModel):
    """It is stored in the repository, so a new field needs a default."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    source: Source
    profiles: list[str] = Field(default_factory=list)
    model: dict[str, Any] | None = Field(None, repr=False)
    """What `docker compose config` printed, if it could."""
    services: list[str]
    """Those that had containers."""
    running: list[str]
    images: dict[str, SavedImage]
    items: list[DataItem]
    left_out: dict[str, str]
    excluded: list[str]


@dataclass(frozen=True)
class Backup:
    snapshot: str
    manifest_snapshot: str
    manifest_path: str
    host: str
    project: str
    at: datetime
    size: int
    label: str
    """Set if it was made for a change, whose undo then finds it by this."""
    is_replaced: bool
    """Whether it holds what a restore or a rollback replaced."""

    @property
    def id(self) -> str:
        return self.snapshot[:8]

    def __str__(self) -> str:
        return f"the backup {self.id} of {self.at:%Y-%m-%d %H:%M} UTC"


@dataclass(frozen=True)
class ResticSnapshot:
    id: str
    host: str
    at: datetime
    paths: list[str]
    tags: dict[str, str]


async def snapshots(restic: Restic, *, lock: bool = False) -> list[ResticSnapshot]:
    """opsgate's own. With `lock`, it fails if the repository is locked or cannot be written."""
    listing = restic.read("snapshots", "--json", f"--tag={TAG}", *([] if lock else ["--no-lock"]))
    try:
        _, done = await together([restic.require_version(), listing])
    except Failed:
        await restic.require_version()  # an old one fails in other words
        raise
    return [
        ResticSnapshot(
            row["id"],
            row["hostname"],
            datetime.fromisoformat(row["time"]).astimezone(UTC),
            row["paths"],
            {name: value for name, _, value in (tag.partition(":") for tag in row["tags"])},
        )
        for row in json.loads(done.text if done else "[]")
    ]


def complete(found: Sequence[ResticSnapshot]) -> list[Backup]:
    """Newest first."""
    by_id = {snapshot.id: snapshot for snapshot in found}
    backups = [
        Backup(
            data.id,
            mark.id,
            mark.paths[0],
            mark.host,
            mark.tags["project"],
            data.at,
            int(mark.tags["bytes"]),
            mark.tags.get("label", ""),
            REPLACED in mark.tags,
        )
        for mark in found
        if COMPLETE in mark.tags and (data := by_id.get(mark.tags.get("of", "")))
    ]
    return sorted(backups, key=lambda backup: backup.at, reverse=True)


async def labelled(restic: Restic, label: str) -> Backup | None:
    return next((backup for backup in complete(await snapshots(restic, lock=True)) if backup.label == label), None)


async def read_manifest(restic: Restic, backup: Backup) -> Manifest:
    done = await restic.read("dump", "--no-lock", backup.manifest_snapshot, backup.manifest_path)
    try:
        manifest = Manifest.model_validate_json(done.stdout)
    except ValidationError:  # its text would quote the stack's settings
        manifest = None
    if manifest is None or manifest.format > FORMAT:
        raise Failed(f"This opsgate cannot read {backup}.", "Upgrade it, or restore with restic alone.")
    return manifest
