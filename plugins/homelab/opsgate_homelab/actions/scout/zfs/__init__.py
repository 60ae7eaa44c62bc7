"""`scout zfs`: pools, datasets and snapshots."""
