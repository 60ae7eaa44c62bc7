"""Output in OpenZFS's formats, which differ from those of the lab's zfs-fuse."""

STATUS = """\
  pool: backup
 state: SUSPENDED
status: One or more devices are faulted in response to IO failures.
  scan: scrub canceled on Sun Mar  2 01:00:00 2025
config:

\tNAME        STATE     READ WRITE CKSUM
\tbackup      UNAVAIL      0     0     0  insufficient replicas
\t  usb-disk  REMOVED      0     0     0

errors: 4 data errors, use '-v' for a list

  pool: fast
 state: ONLINE
status: Some supported and requested features are not enabled on the pool.
\tThe pool can still be used, but some features are unavailable.
  scan: scrub repaired 0B in 00:10:12 with 0 errors on Sun Jan 12 00:34:13 2020
config:

\tNAME        STATE     READ WRITE CKSUM
\tfast        ONLINE       0     0     0
\t  nvme0n1   ONLINE       0     0     0

errors: No known data errors

  pool: vault
 state: DEGRADED
status: One or more devices is currently being resilvered.
action: Wait for the resilver to complete.
   see: https://openzfs.github.io/openzfs-docs/msg/ZFS-8000-9P
  scan: resilver in progress since Tue Feb 20 23:53:35 2024
\t1.10T / 2.35T scanned at 329M/s, 900G / 2.35T issued at 300M/s
\t450G resilvered, 37.40% done, 01:25:00 to go
config:

\tNAME        STATE     READ WRITE CKSUM
\tvault       DEGRADED     0     0     0
\t  mirror-0  DEGRADED     0     0     0
\t    sda     ONLINE       0     0     0
\t    sdb     FAULTED      3     0 1.50K  too many errors
\tlogs\t
\t  sdc       ONLINE       0     0     0
\tspares
\t  sdd       AVAIL   \n\t  sde       INUSE     currently in use

errors: No known data errors
"""

ZPOOL = f"""case "$1 $2" in
status*) cat <<'END'\n{STATUS}END\n;;
"list -Hp") printf 'backup\\t-\\t-\\t-\\t-\\nfast\\t1000\\t950\\t50\\t95\\nvault\\t4000\\t1000\\t3000\\t25\\n';;
list*) printf 'backup\\t-\\t-\\t-\\t-\\nfast\\t928G\\t882G\\t46.4G\\t95%%\\nvault\\t3.62T\\t928G\\t2.72T\\t25%%\\n';;
esac"""

ZFS = r"""case "$*" in
"list -Hp -t snapshot"*) printf '%s\tsnapshot\t%s\t4096\t8192\t%s\t%s\t%s\n' \
  'vault/my files@b' 1700000000 22 20 0  'vault/my files@a' 1700000000 11 10 0  'vault/my files@c' 1600000000 33 30 0;;
"list -Hp -t filesystem,volume"*" name,type,mountpoint "*) printf 'vault/my files\tfilesystem\t/mnt/my files\n';;
"list -Hp -t filesystem,volume"*)
  printf 'vault/my files\tfilesystem\t1\t2\t3\t/mnt/my files\nvault/vm\tvolume\t4\t5\t6\t-\n';;
*) echo "$*" >>"$HOME/zfs-calls";;
esac"""
