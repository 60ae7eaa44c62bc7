"""The space that containers' logs take. The engine does not tell it, and on a full disk may not even run."""

from collections import Counter
from contextlib import suppress

from opsgate import Machine, OpsError
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.models import short_id
from opsgate_homelab.system.held_space import HeldSpace

# It looks in each of Docker's data folders that lies below "$1": those that are configured, and the usual ones.
# It prints "barred", or the size of each file of the drivers json-file and local.
_SIZES = r"""
{
  sed -n 's/.*"data-root" *: *"\([^"]*\)".*/\1/p' /etc/docker/daemon.json "$2/.config/docker/daemon.json"
  for pid in $(pidof dockerd); do tr '\000=' '\n\n' <"/proc/$pid/cmdline" | sed -n '/^--data-root$/{n;p;}'; done
  printf '%s\n' /var/lib/docker "$2/.local/share/docker" /var/snap/docker/common/var-lib-docker /volume*/@docker
} 2>/dev/null | while IFS= read -r root; do [ ! -d "$root" ] || readlink -f "$root"; done | sort -u |
while IFS= read -r root; do
  case $root/containers/ in "${1%/}"/*) ;; *) continue;; esac
  at=$root/containers
  if [ -r "$at" ]; then du -k -s "$at"/*/*-json.log* "$at"/*/local-logs "$at"/*/container-cached.log* 2>/dev/null
  elif [ -e "$at" ] || [ ! -x "$root" ]; then echo barred
  fi
done
exit 0
"""


async def held_by_logs(machine: Machine, folder: str, *, sudo: bool) -> list[HeldSpace]:
    """For each container whose log, with its rotations, lies below a real path."""
    sizes: Counter[str] = Counter()
    for line in (await machine.shell(_SIZES, folder, machine.home, sudo=sudo)).text.splitlines():
        kilobytes, _, path = line.partition("\t")
        if kilobytes.isdigit():
            sizes[path.rpartition("/")[0]] += int(kilobytes) * 1024
        elif line == "barred":
            way = (
                "Its sudo refused."
                if machine.host.sudo
                else "The user can set `sudo: true` on that host in the config."
            )
            machine.context.note(
                f"{machine.name}: only root can measure container logs and other users' deleted files. {way}"
            )
    if not sizes:
        return []
    names: dict[str, str] = {}
    with suppress(OpsError):
        names = {row.id: row.name for row in await (await engine_of(machine)).containers()}
    ids = {path: path.rpartition("/")[2] for path in sizes}
    return [HeldSpace(sizes[path], path, names.get(id_) or short_id(id_)) for path, id_ in ids.items()]
