from typing import Literal

from pydantic import ByteSize, Field

from opsgate import HostInput, HostResult, Machine, Offset, Paged
from opsgate_homelab.system.zfs.commands import DatasetName, PoolName
from opsgate_homelab.system.zfs.datasets import list_properties
from opsgate_homelab.system.zfs.pools import Pool, list_pools
from opsgate_homelab.system.zfs.snapshots import Snapshot, list_snapshots
from opsgate_homelab.tools import scout


class PoolsInput(HostInput, Offset):
    pool: PoolName | None = None
    health: Literal["online", "degraded", "faulted"] | None = None


@scout.read("zfs", "pools")
async def pools(machine: Machine, params: PoolsInput) -> list[Pool]:
    """ZFS pools: health, space, the last scrub and any failing disks.

    `health: faulted` takes in every pool that cannot be used, so also the unavailable and suspended ones.
    """
    found = await list_pools(machine, params.pool)
    return [pool for pool in found if params.health in (None, _health_class(pool))]


def _health_class(pool: Pool) -> str:
    return pool.health if pool.health in ("online", "degraded") else "faulted"


class DatasetsInput(HostInput, Offset):
    pool: DatasetName | None = None
    type: Literal["filesystem", "volume"] | None = None
    recursive: bool = False


class Dataset(HostResult):
    name: str
    type: str
    used_bytes: ByteSize
    available_bytes: ByteSize
    referenced_bytes: ByteSize
    mountpoint: str | None


@scout.read("zfs", "datasets")
async def datasets(machine: Machine, params: DatasetsInput) -> list[Dataset]:
    """ZFS filesystems and volumes, with their space and mount points.

    `pool` is a pool or a dataset. Everything below it is always listed, so `recursive` changes nothing.
    """
    types = [params.type] if params.type else ["filesystem", "volume"]
    return [
        Dataset(
            name=row["name"],
            type=row["type"],
            used_bytes=ByteSize(row["used"]),
            available_bytes=ByteSize(row["available"]),
            referenced_bytes=ByteSize(row["referenced"]),
            mountpoint=None if row["mountpoint"] in ("-", "none") else row["mountpoint"],
        )
        for row in await list_properties(machine, types, ["used", "available", "referenced", "mountpoint"], params.pool)
    ]


class SnapshotsInput(HostInput, Paged):
    pool: DatasetName | None = None
    dataset: DatasetName | None = None
    limit: int = Field(50, ge=1, le=1000)


@scout.read("zfs", "snapshots")
async def snapshots(machine: Machine, params: SnapshotsInput) -> list[Snapshot]:
    """ZFS snapshots, the newest first: all, or those in and below `dataset` or `pool`."""
    return (await list_snapshots(machine, params.dataset or params.pool))[::-1]
