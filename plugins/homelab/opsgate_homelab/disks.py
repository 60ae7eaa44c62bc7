"""How full a host's filesystems are, measured so that a hung mount holds up none of the others."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import ClassVar

from pydantic import ByteSize

from opsgate import Failed, HostResult, Machine, NotFound
from opsgate_homelab.mounts import READ_TABLE, Mount, mount_of, parse_mounts
from opsgate_homelab.parts import Part, run_parts

HUNG = "hung: it did not answer in time"

_NO_STORAGE = {
    *("autofs", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts", "devtmpfs", "efivarfs"),
    *("fusectl", "hugetlbfs", "mqueue", "nfsd", "nsfs", "proc", "pstore", "ramfs", "rpc_pipefs", "securityfs"),
    *("selinuxfs", "sysfs", "tracefs", "fuse.lxcfs", "fuse.gvfsd-fuse", "fuse.portal", "fuse.snapfuse"),
}
_IMAGES = {"squashfs", "iso9660", "udf", "erofs", "cramfs"}
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "exfat", "ntfs3", "tmpfs", "overlay"}
_PLUMBING = re.compile(
    r"/(proc|sys|dev|snap|run/(credentials|lock|user|snapd|docker|containerd|netns))(/|$)"
    r"|.*/(docker|containers/storage|kubelet)/(overlay2?|overlay-containers|containers|rootfs|zfs/graph|pods)/"
    r"|.*/\.zfs/snapshot/"
)
_DF_ROW = re.compile(r"(.+?) +(\d+) +(\d+) +(-?\d+) +(?:\d+%|-) +(/.*)")


class Disk(HostResult):
    json_only: ClassVar = ("options",)

    mount: str
    source: str
    type: str = ""
    size_bytes: ByteSize | None = None
    used_bytes: ByteSize | None = None
    free_bytes: ByteSize | None = None
    used_percent: int | None = None
    inodes_percent: int | None = None
    options: str = ""
    problem: str | None = None
    """Why it could not be measured."""

    @property
    def is_read_only(self) -> bool:
        return "ro" in self.options.split(",")


async def read_table(machine: Machine) -> Part:
    return (await run_parts(machine, {"table": READ_TABLE}))["table"]


async def measure_all(machine: Machine, table: Part, everything: bool = False) -> list[Disk]:
    """The filesystems that hold the user's data, or `everything` that is mounted."""
    if not table.ok:  # not Linux
        [found] = (await run_parts(machine, {"df": "df -Pk"})).values()
        if not (disks := _parse(found, [])):
            raise Failed(f"df failed on {machine.name}: {found.reason}")
        return [disk for disk in disks if everything or disk.source not in ("devfs", "fdescfs") if disk.size_bytes]
    mounts = [mount for mount in parse_mounts(table.lines) if everything or _holds_data(mount)]
    groups: dict[str, list[Mount]] = {}
    for mount in mounts:
        if mount.type != "autofs":  # looking at one would mount it
            groups.setdefault(_fate(mount), []).append(mount)
    parts = await run_parts(machine, {key: _df([m.path for m in group]) for key, group in groups.items()})
    measured = {disk.mount: disk for key, part in parts.items() for disk in _parse(part, groups[key])}
    return [measured.get(mount.path) or _unmeasured(mount, parts.get(_fate(mount))) for mount in mounts]


async def measure_path(machine: Machine, path: str) -> Disk:
    parts = await run_parts(machine, {"table": READ_TABLE, "df": _df([path])})
    mounts, found = parse_mounts(parts["table"].lines), parts["df"]
    if disks := _parse(found, mounts):
        return disks[0]
    if found.hung and (mount := mount_of(path, mounts)):
        return _unmeasured(mount, found)
    if "No such file" in found.text or "can't find mount point" in found.text:
        raise NotFound(f"There is no {path} on {machine.name}.", "Leave out `path` to list every filesystem.")
    raise Failed(f"Cannot measure {path} on {machine.name}: {found.reason}")


def distinct(disks: Sequence[Disk]) -> list[Disk]:
    """One row for a device that bind mounts or subvolumes show in several places: its shortest writable path."""
    kept: dict[str, Disk] = {}
    for disk in sorted(disks, key=lambda disk: (disk.size_bytes is None, disk.is_read_only, len(disk.mount))):
        kept.setdefault(disk.source if disk.source.startswith("/dev/") else disk.mount, disk)
    return sorted(kept.values(), key=lambda disk: disk.mount)


def _holds_data(mount: Mount) -> bool:
    return mount.type not in _NO_STORAGE | _IMAGES and not _PLUMBING.match(mount.path)


def _fate(mount: Mount) -> str:
    """Mounts that hang together are measured together: local disks, one pool's datasets, or a single share."""
    if mount.is_zfs:
        return f"pool {mount.source.partition('/')[0]}"
    return "local" if mount.type in _LOCAL | _IMAGES | _NO_STORAGE and "fuse" not in mount.type else mount.path


def _df(paths: Sequence[str]) -> str:
    quoted = shlex.join(paths)
    return f"df -Pk {quoted}; echo inodes; df -Pi {quoted} 2>/dev/null"


def _parse(part: Part, mounts: Sequence[Mount]) -> list[Disk]:
    blocks, _, inodes = part.text.partition("\ninodes\n")
    inode_use = {row[5]: _percent(int(row[3]), int(row[4])) for row in map(_DF_ROW.fullmatch, inodes.split("\n")) if row}
    known = {mount.path: mount for mount in mounts}
    disks = []
    for row in filter(None, map(_DF_ROW.fullmatch, blocks.split("\n"))):
        size, used, free = (max(int(kibibytes), 0) * 1024 for kibibytes in row.group(2, 3, 4))
        mount = known.get(row[5]) or Mount(row[1], row[5], "", ())
        disk = _unmeasured(mount, None)
        disk.size_bytes, disk.used_bytes, disk.free_bytes = ByteSize(size), ByteSize(used), ByteSize(free)
        disk.used_percent, disk.inodes_percent = _percent(used, free), inode_use.get(mount.path)
        disks.append(disk)
    return disks


def _unmeasured(mount: Mount, part: Part | None) -> Disk:
    disk = Disk(mount=mount.path, source=mount.source, type=mount.type, options=",".join(mount.options)[:200])
    if part and part.hung:
        disk.problem = HUNG
    elif part:
        errors = (line for line in part.lines if re.search(rf"[ '\"]{re.escape(mount.path)}['\"]?: ", line))
        disk.problem = next((line.rpartition(": ")[2] for line in errors), "df did not list it")
    return disk


def _percent(used: int, free: int) -> int | None:
    """As df counts it: rounded up, and without the blocks that are reserved for root."""
    return math.ceil(100 * used / (used + free)) if used + free > 0 else None
