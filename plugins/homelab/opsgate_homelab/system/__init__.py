"""A host's operating system: disks, mounts, processes, vitals, systemd, packages and ZFS."""
