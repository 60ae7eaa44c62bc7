"""ZFS on a host, through `zfs` and `zpool`: OpenZFS, and the older zfs-fuse."""

from opsgate_homelab.system.zfs.datasets import datasets_under, snapshot_name, take_snapshot
from opsgate_homelab.system.zfs.snapshots import list_snapshots

__all__ = ["datasets_under", "list_snapshots", "snapshot_name", "take_snapshot"]
