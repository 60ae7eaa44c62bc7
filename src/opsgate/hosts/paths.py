"""Where paths really lead, found with nothing but `sh` and the tools that even busybox has."""

import asyncio
import glob
import os
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from opsgate.model.errors import NotFound
from opsgate.safety.roots import SECRET_NAMES_AT_HOME

if TYPE_CHECKING:
    from opsgate.hosts.machine import Machine

MAX_LINKS = 40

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

# Arguments: an absolute path and the home folder. It adds each link on the way, then where protected names lead.
_TRACE = rf"""
HOME=$2; set -- "$1"
{_RESOLVE}
p=$1 hops=0
while [ -L "$p" ] && [ $((hops += 1)) -le {MAX_LINKS} ]; do
  to=$(readlink "$p")
  case $to in /*) p=$to ;; *) p=${{p%/*}}/$to ;; esac
  printf 'via %s\0' "$p"
done
for p in {" ".join(f'"$HOME"/{name}' for name in SECRET_NAMES_AT_HOME)}; do
  if [ -L "$p" ]; then printf 'secret %s\0' "$(readlink -f "$p")"; fi
done
"""


class Place(NamedTuple):
    real: str
    exists: bool


class Trace(NamedTuple):
    real: str
    aliases: list[str]
    """The path as it was given, and as each link on the way names it."""
    secret_targets: list[str]
    """Where the home folder's protected names lead, if they are links."""


async def places(machine: "Machine", paths: Sequence[str]) -> list[Place]:
    """Absolute paths with every symlink followed. Their last parts need not exist.

    One that cannot be resolved stays as it is: one broken root must not close the others.
    """
    if machine.host.is_local:
        # In a thread, since a dead network mount can block for minutes.
        return await asyncio.to_thread(lambda: [_local_place(path) for path in paths])
    parts = (await machine.shell(_RESOLVE, *paths)).text.split("\0")
    return [
        Place(_joined(real, rest) or path, not rest)
        for path, real, rest in zip(paths, parts[0::2], parts[1::2], strict=False)
    ]


async def real_paths(machine: "Machine", paths: Sequence[str]) -> list[str]:
    return [place.real for place in await places(machine, paths)]


async def trace(machine: "Machine", path: str, sudo: bool) -> Trace:
    """The path must be absolute, except on `local` without sudo."""
    if machine.host.is_local and not sudo:
        return await asyncio.to_thread(_local_trace, path)
    start, rest, *found = (await machine.shell(_TRACE, path, machine.home, sudo=sudo)).text.split("\0")
    if not (real := _joined(start, rest)):
        hint = "Give the real path."
        raise NotFound(f"{path} on {machine.name} goes through a broken link or a missing folder.", hint)
    aliases = [path, *(line.removeprefix("via ") for line in found if line.startswith("via "))]
    targets = [line.removeprefix("secret ") for line in found if line.startswith("secret /")]
    return Trace(real, [*map(posixpath.normpath, aliases)], targets)


async def has_gateways_files(machine: "Machine", paths: Sequence[str]) -> bool:
    """Whether any of these paths is the very same file there as here, as when a host is the gateway's own machine."""
    script = 'for p do set -- $(ls -dLi "$p"); echo "$1"; done'
    there = (await machine.shell(script, *paths)).text.split("\n")
    here = await asyncio.to_thread(lambda: [os.path.exists(path) and str(os.stat(path).st_ino) for path in paths])
    return any(one == other for one, other in zip(here, there, strict=False))


def _joined(real: str, rest: str) -> str | None:
    return posixpath.normpath(real.rstrip("/") + rest or "/") if real and ".." not in rest.split("/") else None


def _local_place(path: str) -> Place:
    real = os.path.realpath(os.path.expanduser(path))
    return Place(real, os.path.exists(real))


def _local_trace(path: str) -> Trace:
    aliases = [os.path.join(os.getcwd(), path) if path[:1] not in "/~" else os.path.expanduser(path)]
    while os.path.islink(aliases[-1]) and len(aliases) <= MAX_LINKS:
        aliases.append(os.path.join(os.path.dirname(aliases[-1]), os.readlink(aliases[-1])))
    home = glob.escape(os.path.expanduser("~"))
    secrets = [found for name in SECRET_NAMES_AT_HOME for found in glob.glob(f"{home}/{name}")]
    targets = [os.path.realpath(secret) for secret in secrets if os.path.islink(secret)]
    return Trace(os.path.realpath(aliases[0]), [*map(os.path.normpath, aliases)], targets)
