"""Masking files and patches. What makes a value a secret may stand on other lines, so files are masked whole."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opsgate import MASK, Context

WHOLE_FILES = "--unified=100000000"

_MARKER = re.compile(r"(<{7,}|\|{7,}|={7,}|>{7,})(?: |\r?$)")
_FILE_START = re.compile(r"^(?=diff --)", re.MULTILINE)
_HUNK_START = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@(?: hunk=[0-9a-f]{7}\b)?")
_BLOB_IDS = re.compile(r"^index .*\n", re.MULTILINE)
# Each takes away the other side's lines, the hunk's header, git's remarks, and the sign in front of every other line.
_NOT_OLD = re.compile(r"^(?:[- ]|.*\n)", re.MULTILINE)
_NOT_NEW = re.compile(r"^(?:[+ ]|.*\n)", re.MULTILINE)


class MaskedLine(NamedTuple):
    plain: str
    text: str


@dataclass(frozen=True)
class MaskedFile:
    plain: str
    text: str

    @property
    def has_secrets(self) -> bool:
        return self.text != self.plain

    @property
    def lines(self) -> list[MaskedLine]:
        sides = (side.removesuffix("\n").split("\n") for side in (self.plain, self.text))
        return [MaskedLine(*pair) for pair in zip(*sides, strict=True)] if self.plain else []


async def mask_whole(context: Context, text: str) -> MaskedFile:
    """Every line keeps its number. Conflict markers can part a value from its name, so each side is masked too."""
    masked = await context.mask_file(text) if text else ""
    if "<<<<<<<" in text:
        lines, shown = text.split("\n"), masked.split("\n")
        sides = await asyncio.to_thread(_conflict_sides, lines)
        for marker in set(range(len(lines))).difference(*sides):  # also one in the middle of a secret must be seen
            shown[marker] = context.mask(lines[marker])
        for numbers in sides:
            side = await context.mask_file("\n".join(lines[number] for number in numbers))
            for number, line in zip(numbers, side.split("\n"), strict=False):
                shown[number] = _stricter(lines[number], shown[number], line)
        masked = "\n".join(shown)
    return MaskedFile(text, masked)


def _conflict_sides(lines: list[str]) -> list[list[int]]:
    """The numbers of the lines that make up our file, the base and theirs."""
    sides: dict[str, list[int]] = {"<": [], "|": [], "=": []}
    opened = ""
    for number, line in enumerate(lines):
        marker = found[1] if (found := _MARKER.match(line)) else ""
        if marker and (len(marker) == len(opened) if opened else marker[0] == "<"):
            opened = "" if marker[0] == ">" else marker
        else:
            for side in [sides[opened[0]]] if opened else sides.values():
                side.append(number)
    return list(sides.values())


def _stricter(line: str, one: str, other: str) -> str:
    """A form of the line that shows nothing that either of two masked forms hides."""
    if one in (line, other):
        return other
    return one if other == line else MASK


async def mask_patch(context: Context, patch: str, whole: str) -> str:
    """Git's patch, with the lines of the masked files. `whole` is the same diff with `WHOLE_FILES`.

    Git has compared the real files, so a change to nothing but a secret is still a changed line.
    """
    contents = dict(file_patches(whole))
    parts = []
    for header, hunks in file_patches(patch):
        if not hunks:
            parts.append(header)
        elif header not in contents:  # it holds the ids of both versions
            parts.append(f"{header}(Left out: it changed while it was read.)\n")
        else:
            old = await mask_whole(context, _NOT_OLD.sub("", contents[header]))
            new = await mask_whole(context, _NOT_NEW.sub("", contents[header]))
            if old.has_secrets or new.has_secrets:  # with a blob's id, guesses could be tried elsewhere
                parts += [_BLOB_IDS.sub("", header), await asyncio.to_thread(_mask_hunks, hunks, old.text, new.text)]
            else:
                parts += [header, hunks]
    return "".join(parts)


def file_patches(patch: str) -> Iterator[tuple[str, str]]:
    """The header and the hunks of each file."""
    for part in _FILE_START.split(patch):
        start = part.find("\n@@") + 1 or len(part)
        yield part[:start], part[start:]


def _mask_hunks(hunks: str, old_text: str, new_text: str) -> str:
    old, new = old_text.split("\n"), new_text.split("\n")
    shown, old_at, new_at = [], 0, 0
    for line in hunks.split("\n"):
        if start := _HUNK_START.match(line):
            old_at, new_at = int(start[1]) - 1, int(start[2]) - 1
            shown.append(start[0])  # without the piece of an earlier line that git adds
        elif line.startswith("-"):
            shown.append(f"-{old[old_at]}")
            old_at += 1
        elif line.startswith("+"):
            shown.append(f"+{new[new_at]}")
            new_at += 1
        elif line.startswith(" "):
            shown.append(f" {_stricter(line[1:], old[old_at], new[new_at])}")
            old_at, new_at = old_at + 1, new_at + 1
        else:
            shown.append(line)
    return "\n".join(shown)
