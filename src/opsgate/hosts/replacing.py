"""The one way in which a file, folder or link on a host is replaced, with nothing but `sh` and busybox's tools."""

import hashlib
import stat
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opsgate.hosts.executor import Completed, Feed
from opsgate.hosts.file_state import FORBIDDEN, STATE_FUNCTIONS, FileState, changed, forbidden, readable
from opsgate.model.errors import Failed

if TYPE_CHECKING:
    from opsgate.hosts.machine import Machine

CHANGED, BAD_COPY, NOT_EMPTY = 6, 7, 8
"""The scripts' exit codes, beside FORBIDDEN."""

# Arguments: the path, its state when the change was planned, then the mode and owner to give it, if any.
_GUARDED = rf"""{STATE_FUNCTIONS}
path=$1 was=$2 mode=$3 owner=$4 folder=${{1%/*}}/
guard() {{
  real=$(cd -P "$folder" && pwd -P) && [ "${{real%/}}/" = "$folder" ] && [ "$(state "$path")" = "$was" ] || exit 6
}}
owner_of() {{ set -- $(stat $by "$form" "$1"); echo "$2:$3"; }}
settle() {{
  [ -z "$owner" ] || [ "$(owner_of "$1")" = "$owner" ] || chown -h "$owner" "$1" || echo other-owner
  [ -z "$mode" ] || chmod "$mode" "$1"
}}
"""

_REMOVE = (
    _GUARDED
    + r"""
guard
if [ -L "$path" ] || [ ! -d "$path" ]; then exec rm -f "$path"; fi
[ -z "$(ls -A "$path")" ] || exit 8
rmdir "$path"
"""
)
_FOLDER = _GUARDED + 'guard; [ -n "$was" ] || mkdir "$path" || exit; settle "$path"'
_LINK = _GUARDED + 'guard; ln -s -- "$5" "$path" && settle "$path"'

# The content arrives in a private file, and touches the real one only when it is whole. A rename then swaps it in.
# But a bind mount or a hard link would keep the old inode, and not everyone may rename or give a file its owner.
# There the file is overwritten instead, from a session of its own, which a broken link does not stop.
_STAGE_AND_SWAP = r"""
sum=$5
denied() { echo "$path: Permission denied" >&2; exit 5; }
if [ -w "$folder" ]; then near=$folder; elif [ -n "$was" ]; then near=${TMPDIR:-/tmp}/; else denied; fi
[ -z "$was" ] || [ -w "$path" ] || [ -O "$path" ] || denied
work=$(mktemp -u "$near.opsgate-XXXXXX") || exit
new=$work/new
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM PIPE
mkdir -m 700 "$work" || { trap - EXIT; exit 1; }
mounted() {
  [ -d /proc/self ] || return 0
  [ -r /proc/1/mountinfo ] || return 0
  name=$(printf %s "${path##*/}" | sed 's/\\/\\134/g; s/ /\\040/g')
  grep -qsF "/$name " /proc/[0-9]*/mountinfo
}
swap=yes
if [ -n "$was" ]; then
  [ "$near" = "$folder" ] && [ -z "$(find "$path" -links +1)" ] && ! mounted &&
    { cp -a --attributes-only "$path" "$new" || cp -p "$path" "$new"; } 2>/dev/null &&
    [ "$(owner_of "$new")" = "$(owner_of "$path")" ] && chmod u+w "$new" || { swap=; rm -f "$new"; }
fi
cat >"$new" || exit
[ "$(digest <"$new")" = "$sum" ] || exit 7
if [ -n "$swap" ]; then
  settle "$new" || exit
  sync "$new" 2>/dev/null
  guard
  mv -f "$new" "$path"
else
  cat "$path" >"$work/old" || exit
  guard
  [ -w "$path" ] || chmod u+w "$path" || exit
  trap '' HUP INT TERM PIPE
  trap - EXIT
  $(command -v setsid) sh -c '
    cat "$1/new" >"$2"; code=$?
    [ $code = 0 ] || cat "$1/old" >"$2" || { echo "The old content is in $1/old" >&2; exit 1; }
    rm -rf "$1"; exit $code' sh "$work" "$path" || exit
  [ "$(printf %o $((0x$(state "$path" | cut -d " " -f 1) & 07777)))" != "$mode" ] || mode=
  settle "$path"
fi
"""
_FILE = _GUARDED + _STAGE_AND_SWAP

# For a caller that has no plan: the state and mode to keep are read as the script starts.
_FILE_AS_IT_IS = (
    _GUARDED
    + r"""
folder=$(cd -P "$(dirname "$path")" && pwd -P) || exit
folder=${folder%/}/
path=$folder${path##*/}
[ ! -d "$path" ] || { echo "$path: Is a directory" >&2; exit 1; }
[ ! -L "$path" ] || rm -f "$path" || exit
was=$(state "$path") || exit
[ -z "$was" ] || mode=$(printf %o $((0x${was%% *} & 07777)))
"""
    + _STAGE_AND_SWAP
)


# Arguments: pairs of what is needed and a path. It prints the first path for which the user lacks that.
_RIGHTS = r"""
while [ $# -gt 0 ]; do
  case $1 in
    folder) d=${2%/*}; until [ -e "${d:-/}" ]; do d=${d%/*}; done; [ -w "${d:-/}" ] ;;
    content) [ -w "$2" ] || [ -O "$2" ] ;;
    mode) [ -O "$2" ] || [ "$(id -u)" = 0 ] ;;
  esac || { printf %s "$2"; exit; }
  shift 2
done
"""


async def check_rights(machine: "Machine", steps: Sequence[tuple[FileState, FileState]]) -> None:
    """Raise now what `become` would, without sudo, for lack of rights."""
    needs = []
    for now, goal in steps:
        need = "folder" if now.type != goal.type or now.is_link else "content" if now.mode == goal.mode else "mode"
        needs += [need, now.path]
    if barred := (await machine.shell(_RIGHTS, *needs)).text:
        raise forbidden(machine, f"change {barred}")


async def write_file(machine: "Machine", path: str, data: bytes, sudo: bool) -> None:
    """Replace whatever file is there, in one round trip."""
    digest = hashlib.sha256(data).hexdigest()
    done = await machine.shell(
        _FILE_AS_IT_IS, path, "", "", "", digest, stdin=data, sudo=sudo, ok=(0, CHANGED, BAD_COPY)
    )
    _check(machine, path, done)


async def become(machine: "Machine", now: FileState, goal: FileState, sudo: bool, feed: Feed | None = None) -> bool:
    """Take a path to `goal`, unless it has left `now`. False if it is a folder to remove that is not empty."""
    if now.type and goal.type and (now.type != goal.type or now.is_link):
        if not await become(machine, now, FileState(path=now.path), sudo):
            raise Failed(f"A folder that is not empty is now at {readable(now.path)}.", "Move it away first.")
        now = FileState(path=now.path)
    script = {0: _REMOVE, stat.S_IFDIR: _FOLDER, stat.S_IFLNK: _LINK, stat.S_IFREG: _FILE}[goal.type]
    mode = "" if goal.mode is None or goal.is_link else f"{goal.mode:o}"
    done = await machine.shell(
        script,
        *(goal.path, now.state, mode, goal.owner or "", goal.mark),
        stdin=feed or goal.content or b"",
        sudo=sudo,
        ok=None,
        timeout=machine.context.limits.job_timeout,
    )
    _check(machine, goal.path, done)
    if "other-owner" in done.text:
        machine.context.note(f"{readable(goal.path)} was {goal.owner}'s, and this user may not give it back.")
    return done.exit_code != NOT_EMPTY


def _check(machine: "Machine", path: str, done: Completed) -> None:
    if done.exit_code == CHANGED:
        raise changed(machine, path)
    if done.exit_code == BAD_COPY:
        raise Failed(f"What arrived for {readable(path)} on {machine.name} had the wrong checksum, and was dropped.")
    if done.exit_code == FORBIDDEN or (done.exit_code and "Permission denied" in done.error_text):
        raise forbidden(machine, f"change {path}")
    if done.exit_code not in (0, NOT_EMPTY):
        said = done.error_text.strip()[-500:] or f"exit code {done.exit_code}"
        raise Failed(f"Could not change {readable(path)} on {machine.name}: {said}")
