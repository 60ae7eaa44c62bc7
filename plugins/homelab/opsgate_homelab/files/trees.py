"""Questions about many paths below one folder, each asked in one command."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from opsgate import Completed, Machine
from opsgate_homelab.files.entries import STAT_FUNCTIONS, Entry, decode, encode, failure, forbidden

T = TypeVar("T")

_STAT = STAT_FUNCTIONS + r"""xargs -0 stat $by "$form %n//" """
_DIGESTS = r"""
if command -v sha256sum >/dev/null; then set -- sha256sum; else set -- shasum -a 256; fi
LC_ALL=C xargs -0 "$@"
"""
_LINK_TARGETS = r"""xargs -0 sh -c 'for link; do readlink "$link" || exit 255; printf "\0"; done' sh"""


def nul_separated(texts: Iterable[str]) -> bytes:
    return encode("".join(f"{text}\0" for text in texts))


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """For a long loop that would give no other call a turn."""
    for number, item in enumerate(items):
        if number % 200 == 0:
            await asyncio.sleep(0)
        yield item


async def existing(machine: Machine, paths: Sequence[str], sudo: bool) -> dict[str, Entry]:
    """What is at those of the paths that exist. A link at a path's end is not followed."""
    done = await machine.shell(_STAT, stdin=nul_separated(paths), sudo=sudo, ok=None, repeatable=True)
    if "Permission denied" in done.error_text:
        raise forbidden(machine, f"open all that is in {paths[0]}")
    lines = decode(done.stdout).split("//\n")[:-1]
    return await asyncio.to_thread(lambda: {entry.path: entry for entry in map(Entry.parse, lines)})


async def marks(machine: Machine, entries: Sequence[Entry], sudo: bool) -> dict[str, str]:
    """By path, each file's SHA-256 and where each link leads. No name may hold a line break."""
    found: dict[str, str] = {}
    if files := [entry.path for entry in entries if entry.kind == "file"]:
        lines = (await _for_each(machine, _DIGESTS, files, sudo)).stdout.split(b"\n")[:-1]
        # GNU puts a backslash before the line of a name that it had to escape.
        found.update(zip(files, (line.removeprefix(b"\\")[:64].decode() for line in lines), strict=True))
    if links := [entry.path for entry in entries if entry.kind == "link"]:
        targets = decode((await _for_each(machine, _LINK_TARGETS, links, sudo)).stdout).split("\n\0")[:-1]
        found.update(zip(links, targets, strict=True))
    return found


async def _for_each(machine: Machine, script: str, paths: Sequence[str], sudo: bool) -> Completed:
    timeout = machine.context.limits.job_timeout
    done = await machine.shell(script, stdin=nul_separated(paths), sudo=sudo, ok=None, timeout=timeout, repeatable=True)
    if barred := next((line for line in done.error_text.splitlines() if "Permission denied" in line), None):
        raise forbidden(machine, f"read every file ({barred})")
    if done.exit_code:
        raise failure(machine, "read every file", done)
    return done
