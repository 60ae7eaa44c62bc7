"""ZFS on a host, through `zfs` and `zpool`: OpenZFS, and the older zfs-fuse."""

from opsgate_homelab.system.zfs.datasets import datasets_under, snapshot_name, take_snapshot

__all__ = ["datasets_under", "snapshot_name", "take_snapshot"]
