"""Making a path on a host what it was in a backup or a snapshot. What it has gained since is removed."""

import json
import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath

from opsgate import Failed, Machine, is_within
from opsgate_homelab.backup.catalog import Backup
from opsgate_homelab.backup.data import DataItem
from opsgate_homelab.backup.restic import Restic, literal
from opsgate_homelab.files.piping import LONGEST_SECONDS

# busybox's tar has neither extended attributes nor holes.
TAR = r"""
gnu= only=
if tar --version 2>/dev/null | grep -q GNU; then
  gnu='--xattrs --xattrs-include=* --acls --sparse' only='--anchored --no-wildcards'
fi
set -f
pack() { folder=$1; shift; tar -C "$folder" $gnu $only --numeric-owner "$@" -cf - .; }
unpack() { mkdir -p "$1" && tar -C "$1" $gnu --numeric-owner -xpf -; }
"""

# A container may have put a link in the path's place since the plan was made.
_IN_PLACE = r"""
mkdir -p "${to%/*}/" && [ "$(readlink -f "$to")" = "$to" ] || { echo "$to is now a link" >&2; exit 1; }
"""
# Arguments: restic's verb, the path, its owner and mode, and the rest of restic's. It gives the top folder neither.
_RESTORE = rf"""
eval "$(cat)"
verb=$1 to=$2 owner=$3 mode=$4; shift 4
{_IN_PLACE}
if [ "$verb" = dump ]; then
  [ ! -d "$to" ] || rmdir "$to" || exit
  (umask 077; restic dump "$@" >"$to")
else
  restic restore --json --delete --sparse --target "$to" "$@"
fi && chown "$owner" "$to" && chmod "$mode" "$to"
"""
# Arguments: the two folders or files, and the paths below `to` that stay.
_COPY = rf"""{TAR}
from=$1 to=$2; shift 2
{_IN_PLACE}
[ -e "$from" ] || {{ echo "the snapshot has no $to" >&2; exit 1; }}
[ -d "$from" ] || exec cp -p "$from" "$to"
literal() {{ printf %s "$1" | sed 's/[][*?\\]/\\&/g'; }}
empty() {{
  for kept do set -- "$@" ! -path "$(literal "$kept")" ! -path "$(literal "$kept")/*"; shift; done
  find "$to" -xdev -mindepth 1 "$@" \( ! -type d -o -empty \) -delete
}}
fill() {{
  for kept do set -- "$@" "--exclude=.${{kept#"$to"}}"; shift; done
  {{ pack "$from" "$@" || kill $$; }} | unpack "$to"
}}
empty "$@" && fill "$@"
"""


async def from_backup(restic: Restic, backup: Backup, item: DataItem, to: str, kept: Sequence[str] = ()) -> None:
    """`kept` are paths below `to` that stay as they are."""
    if item.is_file:
        verb, words = "dump", [backup.snapshot, item.path]
    else:
        below = {posixpath.relpath(path, to) for path in kept if is_within(path, to) and path != to}
        below |= await _new_folders(restic, backup, item, below)
        excludes = [f"--exclude=/{literal(path)}" for path in sorted(below)]
        verb, words = "restore", [*excludes, f"{backup.snapshot}:{item.path}"]
    await restic.work(verb, to, item.owner, f"{item.mode:05o}", *words, doing=f"Restoring {item}", script=_RESTORE)


async def _new_folders(restic: Restic, backup: Backup, item: DataItem, kept: set[str]) -> set[str]:
    """Those around a kept path that the backup lacks. restic would delete them whole, whatever is excluded in them."""
    around = {f"{item.path}/{folder}": str(folder) for path in kept for folder in PurePosixPath(path).parents[:-1]}
    if not around:
        return set()
    done = await restic.read("find", "--json", "--no-lock", f"--snapshot={backup.snapshot}", *map(literal, around))
    known = {match["path"] for each in json.loads(done.text) for match in each["matches"] if match["type"] == "dir"}
    return {folder for path, folder in around.items() if path not in known}


async def from_folder(machine: Machine, source: str, to: str, kept: Sequence[str] = ()) -> None:
    await machine.context.progress(f"Copying back {to}")
    below = [path for path in kept if is_within(path, to) and path != to]
    done = await machine.shell(_COPY, source, to, *below, sudo=True, ok=None, timeout=LONGEST_SECONDS)
    if done.exit_code:
        raise Failed(f"Could not copy {to} back on {machine.name}: {' '.join(done.error_text.split())[-400:]}")
