"""Whether a secret that is written to a file would end up in git."""

import posixpath
from collections.abc import Sequence

from opsgate import FileStep, Machine
from opsgate_homelab.files.entries import readable

# Prints each path that is in a work tree and not ignored. Its folder may not exist yet.
_NOT_IGNORED = r"""
for path do
  folder=${path%/*}
  until [ -d "${folder:-/}" ]; do folder=${folder%/*}; done
  git -c core.fsmonitor=false -c 'safe.directory=*' -C "${folder:-/}" check-ignore -q -- "$path" 2>/dev/null
  [ $? != 1 ] || printf '%s\0' "$path"
done
"""


async def git_warnings(machine: Machine, steps: Sequence[FileStep]) -> list[str]:
    if not (paths := [step.after.path for step in steps if step.secrets]):
        return []
    tracked = (await machine.shell(_NOT_IGNORED, *paths)).text.split("\0")[:-1]
    writes_ignores = any(posixpath.basename(step.after.path) == ".gitignore" for step in steps)
    way = "unless the new .gitignore leaves it out" if writes_ignores else "since no .gitignore leaves it out"
    return [f"git would track {readable(path)}, and the secret with it, {way}." for path in tracked]
