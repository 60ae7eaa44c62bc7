import re

from pydantic import ByteSize, Field

from opsgate import HostResult, Machine, Paged
from opsgate_homelab.files.entries import MAX_LISTING, PathInput, decode, failure, look, readable
from opsgate_homelab.tools import scout

# BSD's du cannot list files (-a) down to a depth.
_DU = r"""
files=-a; du -a -d 0 /dev/null >/dev/null 2>&1 || files=
LC_ALL=C du $files -x -k -d "$2" "$1" | sort -rn | head -c "$3"
"""


class DuInput(PathInput, Paged):
    depth: int = Field(1, ge=1, le=10)


class FolderUsage(HostResult):
    size_bytes: ByteSize
    path: str


@scout.read("du")
async def du(machine: Machine, params: DuInput) -> list[FolderUsage]:
    """What takes the space in a folder, largest first.

    The first row is the folder's own total. Sizes are space on disk, and other file systems are not entered.
    """
    path = await machine.confine(params.path, read_only=True, sudo=params.sudo)
    await look(machine, path, params.sudo)
    context = machine.context
    bounds = str(params.depth), str(MAX_LISTING // 16)
    done = await machine.shell(_DU, path, *bounds, sudo=params.sudo, timeout=context.limits.job_timeout)
    sizes = [(int(size) * 1024, name) for size, name in re.findall(r"(?m)^(\d+)\t(/.*)\n", decode(done.stdout))]
    if not sizes:
        raise failure(machine, f"measure {path}", done)
    if barred := done.error_text.count("Permission denied"):
        context.note(f"{machine.name}: {barred} folders could not be opened by this user, so sizes are too low.")
    if len(done.stdout) >= MAX_LISTING // 16:
        context.note(f"{machine.name}: only the {len(sizes)} largest are listed.")
    sizes.sort(key=lambda row: (-row[0], row[1]))
    return [
        FolderUsage(size_bytes=ByteSize(size), path=readable(name))
        for size, name in sizes
        if await machine.may_read(name)
    ]
