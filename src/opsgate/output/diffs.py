"""Unified diffs and three-way merges, in time that grows with the texts and not with their product."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from operator import itemgetter

MAX_COMPARISONS = 10_000
"""difflib takes quadratic time or worse. A changed stretch that would need more is shown as removed and added whole."""

Opcode = tuple[str, int, int, int, int]
Edit = tuple[int, int, str]
"""The lines from and to which it replaces, and with what."""


def unified(old_text: str, new_text: str, context_lines: int = 3) -> str:
    """The hunks, without the two lines that name the files."""
    old, new = _lines(old_text), _lines(new_text)
    lines = []
    for hunk in _hunks(_changes(old, new), context_lines):
        before = min(context_lines, hunk[0][1])
        after = min(context_lines, len(old) - hunk[-1][2])
        at, end = hunk[0][1] - before, hunk[-1][2] + after
        lines.append(f"@@ -{_range(at, end)} +{_range(hunk[0][3] - before, hunk[-1][4] + after)} @@\n")
        for _, old_start, old_end, new_start, new_end in hunk:
            lines += [f" {line}" for line in old[at:old_start]]
            lines += [f"-{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end]]
            at = old_end
        lines += [f" {line}" for line in old[at:end]]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def merge_text(base: bytes, ours: bytes, theirs: bytes, *, prefer_ours: bool = False) -> bytes | None:
    """`base` with the changes of both sides, or None if they change the same lines, or a binary file.

    Unlike in git, changes on neighbouring lines do not conflict. `prefer_ours` drops those of theirs that do.
    """
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours
    if any(map(is_binary, (base, ours, theirs))):
        return None
    old, *sides = (_lines(data.decode("latin-1")) for data in (base, ours, theirs))
    our_edits, their_edits = (
        [(start, end, "".join(new[a:b])) for _, start, end, a, b in _changes(old, new)] for new in sides
    )
    kept = [edit for edit in their_edits if not _conflicts(edit, our_edits)]
    if len(kept) < len(their_edits) and not prefer_ours:
        return None
    parts, done = [], 0
    for start, end, text in sorted({*our_edits, *kept}):
        parts += [*old[done:start], text]
        done = end
    lines = [part for part in [*parts, *old[done:]] if part]
    if not all(line.endswith("\n") for line in lines[:-1]):  # a last line with no newline is no longer the last
        return None
    return "".join(lines).encode("latin-1")


def _conflicts(edit: Edit, others: list[Edit]) -> bool:
    """`others` are in order and apart."""
    start, end, _ = edit
    first = bisect_left(others, start, key=itemgetter(1))
    last = bisect_right(others, end, key=itemgetter(0))
    return any(
        other != edit and (other[:2] == (start, end) or (other[0] < end and start < other[1]))
        for other in others[first:last]
    )


def is_binary(data: bytes) -> bool:
    """By git's test."""
    return b"\0" in data[:8000]


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _changes(old: list[str], new: list[str]) -> Iterator[Opcode]:
    """The stretches that differ. Each lies between two anchors, and is compared by itself."""
    i = j = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        after = old_end + 1, new_end + 1
        while i < old_end and j < new_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < old_end and j < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
        if (old_end - i) * (new_end - j) > MAX_COMPARISONS:
            yield "replace", i, old_end, j, new_end
        elif i < old_end or j < new_end:
            for tag, a, b, c, d in SequenceMatcher(None, old[i:old_end], new[j:new_end]).get_opcodes():
                if tag != "equal":
                    yield tag, i + a, i + b, j + c, j + d
        i, j = after


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of lines that both sides have once and in the same order, found by patience sorting."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    tops: list[tuple[int, int]] = []
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        pile = bisect_left(tops, pair[1], key=itemgetter(1))
        before[pair] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [pair]
    run = tops[-1:]
    while run and (earlier := before[run[-1]]):
        run.append(earlier)
    return run[::-1]


def _hunks(changes: Iterator[Opcode], context_lines: int) -> list[list[Opcode]]:
    hunks: list[list[Opcode]] = []
    for change in changes:
        if not hunks or change[1] - hunks[-1][-1][2] > 2 * context_lines:
            hunks.append([])
        hunks[-1].append(change)
    return hunks


def _range(start: int, end: int) -> str:
    """An empty range names the line before it."""
    if end == start:
        return f"{start},0"
    return f"{start + 1}" if end - start == 1 else f"{start + 1},{end - start}"
