"""Asking Compose about files that have not been written yet.

Each such command runs in a private mirror of the host's folders, which holds the drafts and links to everything else.
So a path such as `../shared.env` leads where it will, and the mirror goes as the command ends.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from opsgate import CommandFailed, Completed, Machine, MissingProgram, RunOptions

Draft = tuple[tuple[str, bytes | None], ...]
"""Full paths, each with its content, or None if it will be gone."""

_MIRROR = re.compile(rb"(/private)?/tmp/opsgate-draft\.\w+/root")
_NOT_FOUND = 127

# Arguments: the folder to run in, and the argv. Standard input calls `put` and `drop`, and sets `input`.
_TRY_OUT = r"""
work=$(mktemp -d /tmp/opsgate-draft.XXXXXXXX) || exit
root=$work/root
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM PIPE
mirror() {
  [ -z "$1" ] || mirror "${1%/*}"
  [ -L "$root$1" ] || [ ! -d "$root$1" ] || return 0
  rm -f "$root$1" && mkdir "$root$1" || exit
  ln -s "$1"/* "$1"/.[!.]* "$root$1/" 2>/dev/null
}
drop() { mirror "${1%/*}"; rm -f "$root$1" || exit; }
put() { drop "$1"; printf %s "$2" >"$root$1" || exit; }
eval "$(cat)"
mirror "${1%/}"
cd "$root$1" || exit
shift
printf %s "$input" | "$@"
"""


async def try_out(machine: Machine, draft: Draft, folder: str, argv: Sequence[str], options: RunOptions) -> Completed:
    """As `machine.run` in that folder would end, were the drafts there. Paths in `argv` must be relative."""
    stdin = options.get("stdin")
    lines = [f"input={_quoted(stdin if isinstance(stdin, bytes) else b'')}"]
    for path, content in draft:
        lines.append(f"drop {shlex.quote(path)}" if content is None else f"put {shlex.quote(path)} {_quoted(content)}")
    script = "\n".join(lines).encode(errors="surrogateescape")
    in_mirror: RunOptions = {**options, "cwd": "/", "stdin": script, "ok": None}
    done = await machine.shell(_TRY_OUT, folder, *argv, **in_mirror)
    done = replace(done, stdout=_MIRROR.sub(b"", done.stdout), stderr=_MIRROR.sub(b"", done.stderr))
    if done.exit_code == _NOT_FOUND:
        raise MissingProgram(f"{argv[0]} was not found.")
    if done.exit_code and options.get("ok", (0,)) is not None:
        output = done.output().model_copy(update={"host": machine.name, "command": shlex.join(argv)})
        raise CommandFailed(f"{argv[0]} exited with code {done.exit_code}.", output=output)
    return done


def _quoted(content: bytes) -> str:
    return shlex.quote(content.replace(b"\0", b"").decode(errors="surrogateescape"))
