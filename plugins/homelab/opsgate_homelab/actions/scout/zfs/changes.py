from functools import partial
from typing import Self

from pydantic import Field, model_validator

from opsgate import Failed, HostInput, HostResult, Machine, MissingProgram, NotFound, OpsError, Plan, flags, suggest
from opsgate_homelab.docker import resources
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.system.zfs import commands
from opsgate_homelab.system.zfs.commands import DatasetName, PoolName, SnapshotName
from opsgate_homelab.system.zfs.datasets import datasets_under, list_properties, take_snapshot, touch_mountpoints
from opsgate_homelab.system.zfs.pools import Pool, list_pools
from opsgate_homelab.system.zfs.snapshots import Snapshot, list_snapshots
from opsgate_homelab.tools import scout


class SnapshotInput(HostInput):
    dataset: DatasetName | None = None
    snapshot: SnapshotName | None = Field(None, description="dataset@name, or a name on `dataset`")

    @model_validator(mode="after")
    def _names_one_dataset(self) -> Self:
        own = (self.snapshot or "").rpartition("@")[0]
        if not (own or self.dataset):
            raise ValueError("give `dataset`, or `snapshot` as dataset@name")
        if own and self.dataset not in (None, own):
            raise ValueError(f"dataset says {self.dataset} but snapshot says {own}")
        return self

    @property
    def dataset_name(self) -> str:
        return self.dataset or (self.snapshot or "").rpartition("@")[0]

    @property
    def label(self) -> str:
        return (self.snapshot or "").rpartition("@")[2]


class TakeSnapshotInput(SnapshotInput):
    recursive: bool = False


class ExistingSnapshotInput(SnapshotInput):
    snapshot: SnapshotName = Field(description="dataset@name, or a name on `dataset`")


class TakenSnapshot(HostResult):
    snapshot: str


@scout.change("zfs", "snapshot", scope="find")
async def snapshot(machine: Machine, params: TakeSnapshotInput) -> Plan:
    """Take a snapshot of `dataset`, and with `recursive` of those below it too.

    Without `snapshot`, it is named `opsgate-` and the time in UTC.
    """
    rows = await list_properties(
        machine, ["filesystem", "volume"], [], params.dataset_name, None if params.recursive else 0
    )
    await touch_mountpoints(machine, params.dataset_name, recursive=params.recursive)
    names = [f"{row['name']}@{params.label or 'opsgate-<time>'}" for row in rows]
    if params.label:
        existing = {
            found.name for found in await list_snapshots(machine, params.dataset_name, None if params.recursive else 1)
        }
        # An older snapshot of that name does not hold today's data, so this is not "already so".
        if taken := sorted(existing.intersection(names)):
            raise Failed(f"{taken[0]} already exists on {machine.name}.", "Choose another name, or leave it out.")

    async def apply() -> TakenSnapshot:
        return TakenSnapshot(
            snapshot=await take_snapshot(machine, params.dataset_name, params.label, recursive=params.recursive)
        )

    return Plan([f"create {name}" for name in names], apply, locks=[_lock(params.dataset_name)])


class ScrubInput(HostInput):
    pool: PoolName


@scout.change("zfs", "scrub", scope="find")
async def scrub(machine: Machine, params: ScrubInput) -> Plan:
    """Start checking all of a pool's data. It goes on in the background, and zfs.pools shows how far it is."""
    [pool] = await list_pools(machine, params.pool)
    if pool.scanning and pool.scan.startswith("scrub"):
        return Plan(result=pool)
    if pool.scanning:
        raise Failed(f"{pool.name} cannot be scrubbed now: {pool.scan}", "Wait until the resilver has ended.")
    await touch_mountpoints(machine, pool.name, recursive=True)

    async def apply() -> Pool:
        await commands.change(machine, ["zpool", "scrub", pool.name])
        return (await list_pools(machine, pool.name))[0]

    return Plan([f"start a scrub of {pool.name}, which slows it until done"], apply, locks=[_lock(pool.name)])


@scout.change("zfs", "rollback", destroys=True, scope="find")
async def rollback(machine: Machine, params: ExistingSnapshotInput) -> Plan:
    """Return a dataset to a snapshot, losing all later changes and snapshots.

    The plan names each newer snapshot that would be destroyed, and the running containers that use the dataset: stop
    those first. Datasets below it are left as they are.
    """
    target, siblings = await _find(machine, params)
    newer = [found for found in siblings if found.order > target.order]
    _refuse_held(machine, newer)
    warnings = await _container_warnings(machine, target.dataset)
    if newer:
        warnings.append("Bookmarks made after that snapshot are destroyed too.")

    async def apply() -> None:
        # -r destroys whatever is newer, so it is passed only when the plan named something.
        try:
            await commands.change(machine, ["zfs", "rollback", *flags(r=bool(newer)), target.name])
        except Failed as error:
            # zfs-fuse empties the kernel's cache after it has rolled back, which a container may not do.
            if "drop_caches failed" not in error.message:
                raise
            machine.context.note(f"{machine.name} may show cached files until {target.dataset} is mounted anew.")

    return Plan(
        [
            f"roll {target.dataset} back to @{params.label}, losing every change since {_when(target)}",
            *(f"destroy the newer snapshot {found.name}, taken {_when(found)}" for found in newer),
        ],
        apply,
        basis=[*(found.guid for found in (target, *newer)), *warnings],
        locks=[_lock(target.dataset)],
        warnings=warnings,
    )


@scout.change("zfs", "delete_snapshot", destroys=True, scope="find")
async def delete_snapshot(machine: Machine, params: ExistingSnapshotInput) -> Plan:
    """Destroy one snapshot. It is refused if a hold or a clone depends on it."""
    target, _ = await _find(machine, params)
    _refuse_held(machine, [target])
    return Plan(
        [f"destroy {target.name}, taken {_when(target)}, which frees {target.used_bytes.human_readable()}"],
        partial(commands.change, machine, ["zfs", "destroy", target.name]),
        basis=[target.guid],
        locks=[_lock(target.dataset)],
    )


async def _find(machine: Machine, params: ExistingSnapshotInput) -> tuple[Snapshot, list[Snapshot]]:
    """The named snapshot, and all snapshots of its dataset."""
    listed = await list_snapshots(machine, params.dataset_name, depth=1)
    own = {found.name.partition("@")[2]: found for found in listed if found.dataset == params.dataset_name}
    if params.label not in own:
        raise NotFound(
            f"There is no {params.dataset_name}@{params.label} on {machine.name}.", suggest(params.label, own, 10)
        )
    await touch_mountpoints(machine, params.dataset_name)
    return own[params.label], list(own.values())


async def _container_warnings(machine: Machine, dataset: str) -> list[str]:
    """A database whose files change under it may damage them, or go on from what it holds in memory."""
    try:
        engine = await engine_of(machine)
        rows = await engine.containers(status=["running", "paused", "restarting"])
        folders = {volume.name: volume.folder for volume in await resources.volumes(engine)}
    except MissingProgram:
        return []
    except OpsError as error:
        return [f"It is not known whether containers use {dataset}. {error.message}"]
    paths = {row.name: [folders.get(mount.name) or mount.source for mount in row.mounts] for row in rows}
    found = await datasets_under(machine, sorted({path for own in paths.values() for path in own if path}))
    return [
        f"{name} is running with files on {dataset}, which would change under it. Stop it first."
        for name, own in paths.items()
        if any(dataset in found.get(path, ()) for path in own)
    ]


def _refuse_held(machine: Machine, doomed: list[Snapshot]) -> None:
    if held := [found.name for found in doomed if found.holds]:
        raise Failed(
            f"A hold on {machine.name} protects {', '.join(held)}.",
            "A backup may need it. `zfs holds` shows whose it is, and only `zfs release` lifts it.",
        )


def _when(found: Snapshot) -> str:
    return f"{found.created:%Y-%m-%d %H:%M} UTC"


def _lock(dataset: str) -> str:
    return f"zfs:{dataset.partition('/')[0]}"
