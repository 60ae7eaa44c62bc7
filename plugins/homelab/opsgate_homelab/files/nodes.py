"""One path's state, and the guarded step that takes it to another. Every file change and undo is made of these."""

import hashlib
import stat
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from opsgate import Completed, Failed, Feed, Machine, together
from opsgate_homelab.files.entries import FORBIDDEN, TOOLS, Entry, decode, encode, failure, forbidden, readable

MAX_KEPT = 8 * 2**20
"""The largest file that is diffed, edited, or kept for an undo."""

CHANGED, BAD_COPY, NOT_EMPTY = 6, 7, 8

# `state` prints "MODE UID GID SIZE MARK", or nothing if the path is free. The mark stands for the content.
_STATE = rf"""{TOOLS}
digest() {{ if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -c 1-64; }}
state() {{
  exists "$1" || {{ barred "$1" && return 5; return 0; }}
  meta=$(stat $by "$form" "$1") || return
  set -- "$1" $meta
  if [ -L "$1" ]; then mark=$(readlink "$1")
  elif [ ! -f "$1" ]; then set -- "$1" "$2" "$3" "$4" 0; mark=
  elif [ "$5" -gt {MAX_KEPT} ]; then mark=$6
  else [ -r "$1" ] || return 5; mark=$(digest <"$1")
  fi
  printf '%s %s %s %s %s' "$2" "$3" "$4" "$5" "$mark"
}}
"""

_SURVEY = _STATE + r"""for p; do state "$p" || exit; printf '\0'; done"""
_CHECKSUM = _STATE + 'head -c "$2" "$1" | digest'

# Arguments: the path, its state when the change was planned, then the mode and owner to give it, if any.
_GUARDED = rf"""{_STATE}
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
_FILE = (
    _GUARDED
    + r"""
sum=$5
if [ -w "$folder" ]; then near=$folder; elif [ -n "$was" ]; then near=${TMPDIR:-/tmp}/; else exit 5; fi
[ -z "$was" ] || [ -w "$path" ] || [ -O "$path" ] || exit 5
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
)


class Node(BaseModel):
    """What is, or should be, at a path. Undo records store this."""

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    path: str
    type: int = 0
    """The file type bits of `st_mode`; 0 if there is nothing."""
    mode: int | None = None
    owner: str | None = None
    size: int = 0
    mark: str = ""
    """A file's SHA-256, a large file's time of change, or where a link leads."""
    content: bytes | None = None

    @classmethod
    def parse(cls, path: str, state: str) -> "Node":
        if not state:
            return cls(path=path)
        mode, uid, gid, size, mark = state.split(" ", 4)
        bits = int(mode, 16)
        kind, owner = stat.S_IFMT(bits), f"{uid}:{gid}"
        return cls(path=path, type=kind, mode=stat.S_IMODE(bits), owner=owner, size=int(size), mark=mark)

    @property
    def state(self) -> str:
        """As the host prints it."""
        owner = (self.owner or "").replace(":", " ")
        return f"{self.type | (self.mode or 0):x} {owner} {self.size} {self.mark}" if self.type else ""

    @property
    def is_file(self) -> bool:
        return self.type == stat.S_IFREG

    @property
    def is_folder(self) -> bool:
        return self.type == stat.S_IFDIR

    @property
    def is_link(self) -> bool:
        return self.type == stat.S_IFLNK

    @property
    def can_be_restored(self) -> bool:
        return self.content is not None or self.is_folder or self.is_link or not self.type

    def holding(self, content: bytes, mode: int | None = None) -> "Node":
        """This path as a file with that content, and with the mode and owner that it has."""
        mark = hashlib.sha256(content).hexdigest()
        update = {"type": stat.S_IFREG, "content": content, "size": len(content), "mark": mark}
        return self.model_copy(update=update | {"mode": self.mode if mode is None else mode})


async def survey(machine: Machine, paths: Sequence[str], sudo: bool) -> list[Node]:
    """The state of paths that came from `confine`, without their contents."""
    done = await machine.shell(_SURVEY, *paths, sudo=sudo, ok=(0, FORBIDDEN))
    states = decode(done.stdout).split("\0")[:-1]
    if done.exit_code:
        raise forbidden(machine, f"read {paths[len(states)]}")
    return [Node.parse(path, state) for path, state in zip(paths, states, strict=True)]


async def with_contents(machine: Machine, nodes: Sequence[Node], sudo: bool) -> list[Node]:
    async def fill(node: Node) -> Node:
        if not node.is_file or node.size > MAX_KEPT:
            return node
        filled = node.holding(await machine.read_file(node.path, max_bytes=MAX_KEPT, sudo=sudo) or b"")
        if filled.state != node.state:
            raise changed(machine, node.path)
        return filled

    return await together(map(fill, nodes))


async def checksum(machine: Machine, entry: Entry, sudo: bool) -> str:
    """The SHA-256 of as many bytes as the file had, so that a log may grow meanwhile."""
    timeout = machine.context.limits.job_timeout
    return (await machine.shell(_CHECKSUM, entry.path, str(entry.size), sudo=sudo, timeout=timeout)).text.strip()


async def become(machine: Machine, now: Node, goal: Node, sudo: bool, feed: Feed | None = None) -> bool:
    """Take a path to `goal`, unless it has left `now`. False if it is a folder to remove that is not empty."""
    if now.type and goal.type and (now.type != goal.type or now.is_link):
        if not await become(machine, now, Node(path=now.path), sudo):
            raise Failed(f"A folder that is not empty is now at {readable(now.path)}.", "Move it away first.")
        now = Node(path=now.path)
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


async def remove_all(machine: Machine, entries: Sequence[Entry], sudo: bool) -> None:
    """Remove just these. A folder that has gained something since stays, and is an error."""
    files = [entry.path for entry in entries if entry.kind != "directory"]
    folders = [entry.path for entry in reversed(entries) if entry.kind == "directory"]
    for program, paths in ((["rm", "-f"], files), (["rmdir"], folders)):
        if paths:
            names, timeout = encode("\0".join(paths)), machine.context.limits.job_timeout
            done = await machine.run(["xargs", "-0", *program], stdin=names, sudo=sudo, ok=None, timeout=timeout)
            if done.exit_code:
                raise failure(machine, f"remove all of {entries[0].path}", done)


def changed(machine: Machine, path: str) -> Failed:
    return Failed(
        f"{readable(path)} on {machine.name} changed after it was read for the plan, and was left as it is.",
        "Look at it again, then repeat the call.",
    )


def _check(machine: Machine, path: str, done: Completed) -> None:
    if done.exit_code == CHANGED:
        raise changed(machine, path)
    if done.exit_code == BAD_COPY:
        raise Failed(f"What arrived for {readable(path)} on {machine.name} had the wrong checksum, and was dropped.")
    if done.exit_code == FORBIDDEN or (done.exit_code and "Permission denied" in done.error_text):
        raise forbidden(machine, f"change {path}")
    if done.exit_code not in (0, NOT_EMPTY):
        raise failure(machine, f"change {path}", done)
