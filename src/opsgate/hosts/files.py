"""Resolving paths and reading files with nothing but `sh` and the tools that even busybox has."""

import asyncio
import os
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opsgate.model.errors import Denied, Failed, InvalidInput, NotFound

if TYPE_CHECKING:
    from opsgate.hosts.machine import Machine

# `realpath -m` is GNU's alone, so resolve the longest part that exists. The dots protect trailing newlines.
_RESOLVE = r"""
for p do
  case $p in /*) ;; "~") p=$HOME ;; "~/"*) p=$HOME/${p#??} ;; *) p=$HOME/$p ;; esac
  rest=
  while [ -n "$p" ] && [ ! -e "$p" ] && [ ! -L "$p" ]; do rest=/${p##*/}$rest; p=${p%/*}; done
  real=$(readlink -f "${p:-/}" && echo .) || real=
  printf '%s\0%s\0' "${real%?.}" "$rest"
done
"""

_READ = r"""
[ -e "$1" ] || { d=$1; until [ -e "${d:-/}" ]; do d=${d%/*}; done; [ -d "$d" ] && [ ! -x "$d" ] && exit 5; exit 3; }
[ -f "$1" ] || exit 4
[ -r "$1" ] || exit 5
exec head -c "$2" "$1"
"""


async def real_paths(machine: "Machine", paths: Sequence[str], *, sudo: bool = False, strict: bool = True) -> list[str]:
    """Absolute paths with every symlink followed. Their last parts need not exist.

    Unless `strict`, a path that cannot be resolved stays as it is: one broken root must not close the others.
    """
    if machine.host.is_local and not sudo:
        # In a thread, since a dead network mount can block for minutes.
        return await asyncio.to_thread(lambda: [os.path.realpath(os.path.expanduser(path)) for path in paths])
    parts = (await machine.shell(_RESOLVE, *paths, sudo=sudo)).text.split("\0")
    found = []
    for path, real, rest in zip(paths, parts[0::2], parts[1::2], strict=False):
        if real and ".." not in rest.split("/"):
            found.append(posixpath.normpath(real.rstrip("/") + rest or "/"))
        elif strict:
            hint = "Give the real path."
            raise NotFound(f"{path} on {machine.name} goes through a broken link or a missing folder.", hint)
        else:
            found.append(path)
    return found


async def read_file(machine: "Machine", path: str, max_bytes: int, sudo: bool) -> bytes | None:
    done = await machine.shell(_READ, path, str(max_bytes + 1), ok=(0, 3, 4, 5), max_bytes=max_bytes + 1, sudo=sudo)
    if done.exit_code == 4:
        raise InvalidInput(f"{path} on {machine.name} is not a regular file.", "Name a file.")
    if done.exit_code == 5:
        raise Denied(f"The user on {machine.name} may not read {path}.", "Check its owner and mode.")
    if len(done.stdout) > max_bytes:
        raise Failed(f"{path} on {machine.name} is larger than {max_bytes} bytes.", "This action cannot take it.")
    return None if done.exit_code == 3 else done.stdout
