"""Keeping a manifest's CRLF and byte-order mark. uv drops both when it edits one."""

import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opsgate import Machine
from opsgate_uv.changes.files import Files, read_files, write_files

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def plain(data: bytes) -> bytes:
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def styled_like(original: bytes, edited: bytes) -> bytes:
    """`edited`, with the mark and the line endings of `original`. A new line ends as most of the old ones do."""
    if plain(edited) == plain(original):
        return original
    usual = b"\r\n" if original.count(b"\r\n") * 2 > original.count(b"\n") else b"\n"
    old, new = _LINE.findall(original.removeprefix(BOM_UTF8)), _LINE.findall(plain(edited))
    old_plain = [line.replace(b"\r\n", b"\n") for line in old]
    head = _common_start(old_plain, new)
    tail = _common_start(old_plain[head:][::-1], new[head:][::-1])
    known = dict(zip(old_plain, old, strict=True))
    middle = [known.get(line) or line.replace(b"\n", usual) for line in new[head : len(new) - tail]]
    text = b"".join([*old[:head], *middle, *old[len(old) - tail :]])
    return BOM_UTF8 + text if original.startswith(BOM_UTF8) else text


def after_uv_edit(original: bytes, edited: bytes) -> bytes:
    """`styled_like`. uv does not see a script's metadata if the mark is on its first line, so that gets its own."""
    styled = styled_like(original, edited)
    if styled != original and styled.startswith(BOM_UTF8 + b"# /// script"):
        return styled_like(original, b"\n" + plain(edited))
    return styled


def _common_start(old: list[bytes], new: list[bytes]) -> int:
    differing = (number for number, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


@asynccontextmanager
async def keeping_style(machine: Machine, manifests: Files) -> AsyncIterator[None]:
    """For a block in which uv edits the real manifests, which now hold this."""
    styled = {path: data for path, data in manifests.items() if data and data != plain(data)}
    # uv would put a second block of metadata above a script's mark, and Python could not read the result.
    scripts = {path: data for path, data in styled.items() if not path.endswith("/pyproject.toml")}
    await write_files(machine, {**scripts}, {path: plain(data) for path, data in scripts.items()})
    yield
    now = await read_files(machine, styled)
    await write_files(machine, now, {path: data and after_uv_edit(styled[path], data) for path, data in now.items()})
