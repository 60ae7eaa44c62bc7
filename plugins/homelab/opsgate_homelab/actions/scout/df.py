import asyncio

from pydantic import ByteSize

from opsgate import HostInput, Machine, Offset, TimedOut, Word
from opsgate_homelab.system.disks import Disk, distinct, measure_all, measure_path, read_mount_table
from opsgate_homelab.system.scripts import SCRIPT_TIMEOUT_SECONDS
from opsgate_homelab.tools import scout


class DfInput(HostInput, Offset):
    path: Word | None = None
    human_readable: bool = True


@scout.read("df")
async def df(machine: Machine, params: DfInput) -> list[Disk]:
    """Space and inodes of each filesystem, or of the one that holds `path`.

    A mount that hangs is reported as such, and does not hold up the rest. JSON always has exact bytes, and so has
    the text with `human_readable: false`.
    """
    if params.path is None:
        disks = distinct(await measure_all(machine, await read_mount_table(machine)))
    else:
        disks = [await _disk_holding(machine, params.path)]
    return disks if params.human_readable else [_with_exact_sizes(disk) for disk in disks]


async def _disk_holding(machine: Machine, path: str) -> Disk:
    await machine.roots()  # so that a slow connection is not taken for a hung mount
    try:
        async with asyncio.timeout(SCRIPT_TIMEOUT_SECONDS):
            path = await machine.confine(path, read_only=True)
    except TimeoutError:
        raise TimedOut(
            f"{path} did not answer on {machine.name}.", "Without `path`, df shows which mount hangs."
        ) from None
    return await measure_path(machine, path)


def _with_exact_sizes(disk: Disk) -> Disk:
    return disk.model_copy(update={name: int(value) for name, value in disk if isinstance(value, ByteSize)})
