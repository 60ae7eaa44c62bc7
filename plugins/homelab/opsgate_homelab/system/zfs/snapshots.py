"""Listing snapshots."""

from datetime import UTC, datetime
from typing import ClassVar

from pydantic import ByteSize, Field

from opsgate import HostResult, Machine
from opsgate_homelab.system.zfs.datasets import list_properties


class Snapshot(HostResult):
    json_only: ClassVar = ("dataset",)

    name: str
    dataset: str
    created: datetime
    used_bytes: ByteSize
    """What only this snapshot holds."""
    referenced_bytes: ByteSize
    guid: str = Field(exclude=True)
    order: int = Field(exclude=True)
    """Its transaction group. Two snapshots can share a second, and clocks can go back."""
    holds: int = Field(exclude=True)


async def list_snapshots(machine: Machine, root: str | None, depth: int | None = None) -> list[Snapshot]:
    """Oldest first. A dataset's own snapshots are at depth 1."""
    properties = ["creation", "used", "referenced", "guid", "createtxg", "userrefs"]
    snapshots = [
        Snapshot(
            name=row["name"],
            dataset=row["name"].partition("@")[0],
            created=datetime.fromtimestamp(int(row["creation"]), UTC),
            used_bytes=ByteSize(row["used"]),
            referenced_bytes=ByteSize(row["referenced"]),
            guid=row["guid"],
            order=int(row["createtxg"]),
            holds=int(row["userrefs"]) if row["userrefs"].isdigit() else 0,
        )
        for row in await list_properties(machine, ["snapshot"], properties, root, depth)
    ]
    return sorted(snapshots, key=lambda snapshot: (snapshot.created, snapshot.order))
