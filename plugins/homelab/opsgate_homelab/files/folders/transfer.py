"""Streaming a folder's entries into a private folder at the destination, checking them, and moving them into place."""

import posixpath
import secrets
import stat
from dataclasses import replace

from opsgate import Failed, OpsError, OutcomeUnknown, together
from opsgate_homelab.files.entries import Entry, failure, forbidden, readable
from opsgate_homelab.files.folders.comparison import CopyItem, FolderComparison
from opsgate_homelab.files.piping import LONGEST_SECONDS, Program, pipe
from opsgate_homelab.files.trees import existing, marks, nul_separated

# busybox's tar may take names only as arguments, so there it makes several archives. They become one without the two
# empty blocks that end each. macOS's tar would add a file of attributes for each file.
_PACK = r"""
cd "$1" || exit
export COPYFILE_DISABLE=1
if tar --null --version >/dev/null 2>&1; then exec tar -c -f - --no-recursion --null -T -; fi
xargs -0 sh -c 'set -o pipefail; tar -c -f - --no-recursion "$@" | head -c -1024' sh && head -c 1024 /dev/zero
"""

_CLEAR = r"""
clear_stage() { find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null; rm -rf "$1"; }
"""

# Where files get another owner, none may stay set-id. If the link breaks, the host clears up by itself.
_UNPACK = (
    _CLEAR
    + r"""
stage=$1 owners=$2
mkdir -m 700 "$stage" || exit
trap 'clear_stage "$stage"' EXIT
trap 'exit 1' HUP INT TERM PIPE
mkdir "$stage/new" && cd "$stage/new" || exit
if [ -n "$owners" ]; then tar -x -p --numeric-owner -f - || exit
else tar -x -p -o -f - && find . -type f \( -perm -4000 -o -perm -2000 \) -exec chmod ug-s {} + || exit
fi
trap - EXIT
"""
)

# Each argument after the first two is "HOW MODE OWNER NAME". Exit code 255 stops xargs. A rename would leave a bind
# mount or a hard link with the old content, so such a file is overwritten, as is one whose owner cannot be kept.
_PLACE_EACH = r"""
new=$1 top=$2; shift 2
mounts=
is_mounted() {
  [ -n "$mounts" ] || mounts=$(cat /proc/[0-9]*/mountinfo 2>/dev/null | cut -d ' ' -f 4,5 | sort -u | tr '\n' ' ')
  [ -r /proc/1/mountinfo ] || return 0
  case ${1##*/} in *[\ \\]*) return 0;; esac
  case $mounts in *"/${1##*/} "*) return 0;; esac
  return 1
}
overwrite() {
  [ ! -L "$to" ] && { [ -w "$to" ] || chmod u+w "$to"; } && cat "$from" >"$to" || return
  [ ! -O "$to" ] || chmod "$mode" "$to"
}
for item; do
  how=${item%% *}; item=${item#* }; mode=${item%% *}; item=${item#* }; owner=${item%% *}; name=${item#* }
  from=$new$name to=$top$name; folder=${to%/*}/
  cd -P "$folder" && [ "${PWD%/}/" = "$folder" ] || { echo "$folder has moved" >&2; exit 255; }
  case $how in
    folder) [ ! -e "$to" ] && chmod u+w "$from" && mv "$from" "$to" && chmod "$mode" "$to" ;;
    new) [ ! -e "$to" ] && mv "$from" "$to" ;;
    link) rm -f "$to" && mv "$from" "$to" ;;
    file)
      if [ -w "$folder" ] && [ -z "$(find "$to" -links +1)" ] && ! is_mounted "$to" &&
        chown "$owner" "$from" 2>/dev/null
      then chmod "$mode" "$from" && mv -f "$from" "$to"
      else overwrite
      fi ;;
  esac || { echo "Stopped at $to" >&2; exit 255; }
done
"""
_PLACE = r"""mkdir -p "${3%/*}/" && xargs -0 sh -c "$1" sh "$2" "$3" """

_UNWRITABLE = r"""xargs -0 sh -c 'for path; do
  [ -w "$path" ] || { [ -f "$path" ] && [ -O "$path" ]; } || { printf "%s\0" "$path"; exit 255; }
done' sh 2>/dev/null"""


class FolderTransfer:
    def __init__(self, comparison: FolderComparison, nearest_folder: str) -> None:
        """`nearest_folder` is the destination, or if that is missing, the closest folder above it that exists."""
        self._comparison = comparison
        self._source, self._destination = comparison.source, comparison.destination
        self._nearest_folder = nearest_folder
        self._stage = posixpath.join(nearest_folder, f".opsgate-{secrets.token_hex(4)}")
        new_folders = {item.path for item in comparison.created if item.source.kind == "directory"}
        self._moved = [item for item in comparison.items if posixpath.dirname(item.path) not in new_folders]
        """The rest move with their folders."""
        self.marks: dict[str, str] = {}
        """Once it is verified: the checksum or target of what each path gets."""

    async def check_rights(self) -> None:
        machine = self._destination.machine
        if self._destination.sudo:
            return
        paths = {self._nearest_folder}
        for item in self._moved:
            if item.old and item.old.kind == "file":
                paths.add(item.path)
            elif item.name:
                paths.add(posixpath.dirname(item.path))
        done = await machine.shell(_UNWRITABLE, stdin=nul_separated(sorted(paths)), ok=None)
        if barred := done.text.partition("\0")[0]:
            raise forbidden(machine, f"change {barred}")

    async def run(self) -> None:
        machine, sudo = self._destination.machine, self._destination.sudo
        try:
            async with machine.context.stoppable():
                await self._send()
                await self._verify()
        except BaseException as error:
            is_clear = await self._clear_stage()
            if isinstance(error, OpsError) and is_clear:
                error.message = f"{error.message.removesuffix('.')}. Nothing at the destination was changed."
            raise
        try:
            done = await machine.shell(
                _PLACE,
                *(_PLACE_EACH, f"{self._stage}/new", self._destination.path),
                stdin=nul_separated(map(_instruction, self._moved)),
                sudo=sudo,
                ok=None,
                timeout=LONGEST_SECONDS,
            )
        finally:
            await self._clear_stage()
        if done.exit_code:
            message = failure(machine, f"put all of the copy into {self._destination.path}", done).message
            raise OutcomeUnknown(message, "A part of it may be in place. Repeat the call to copy the rest.")

    async def _send(self) -> None:
        source, destination = self._source, self._destination
        names = nul_separated(f".{item.name}" for item in self._comparison.items)
        sender = Program(source.machine, ["sh", "-c", _PACK, "sh", source.path], source.sudo, names)
        unpack = ["sh", "-c", _UNPACK, "sh", self._stage, "owners" if destination.sudo else ""]
        await pipe(sender, Program(destination.machine, unpack, destination.sudo), readable(source.path))

    async def _verify(self) -> None:
        """What arrived must be what the plan saw and the source holds, and the destination as the plan saw it."""
        source, destination, items = self._source, self._destination, self._comparison.items
        staged = [replace(item.source, path=f"{self._stage}/new{item.name}") for item in items]
        arrived, present = await together(
            existing(destination.machine, paths, destination.sudo)
            for paths in ([entry.path for entry in staged], [item.path for item in self._moved])
        )
        for item, entry in zip(items, staged, strict=True):
            if signature(arrived.get(entry.path)) != signature(entry):
                raise _changed(item.source.path, source.machine.name)
        for item in self._moved:
            if present.get(item.path) != item.old:
                raise _changed(item.path, destination.machine.name)
        originals, copies = await together(
            [
                marks(source.machine, [item.source for item in items], source.sudo),
                marks(destination.machine, staged, destination.sudo),
            ]
        )
        for item, entry in zip(items, staged, strict=True):
            if originals.get(item.source.path) != copies.get(entry.path):
                raise _changed(item.source.path, source.machine.name)
            if entry.path in copies:
                self.marks[item.path] = copies[entry.path]

    async def _clear_stage(self) -> bool:
        machine, sudo = self._destination.machine, self._destination.sudo
        try:
            await machine.shell(_CLEAR + 'clear_stage "$1"', self._stage, sudo=sudo, timeout=LONGEST_SECONDS)
        except OpsError:
            machine.context.note(f"{readable(self._stage)} may be left on {machine.name}, and can be removed.")
            return False
        return True


def signature(entry: Entry | None) -> str:
    """What a copy has in common with its source, until either is changed. tar keeps a file's time."""
    if entry is None:
        return ""
    details = {"file": f" {entry.size} {entry.modified}", "link": f" {entry.size}"}
    return entry.kind + details.get(entry.kind, "")


def _instruction(item: CopyItem) -> str:
    """A file that is replaced keeps its mode and owner."""
    like = item.old or item.source
    how = like.kind if item.old else "folder" if like.kind == "directory" else "new"
    return f"{how} {stat.S_IMODE(like.mode):o} {like.uid}:{like.gid} {item.name}"


def _changed(path: str, host: str) -> Failed:
    hint = "Repeat the call. If a program writes to it, stop that first."
    return Failed(f"{readable(path)} on {host} changed after the plan was made.", hint)
