"""Unified diffs. Both sides are masked first, so that a diff cannot confirm a guess at a secret."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from operator import itemgetter

from opsgate import Context
from opsgate_homelab.files.entries import is_binary, readable

CONTEXT_LINES = 3
MAX_COMPARISONS = 10_000
"""difflib takes quadratic time or worse. A changed stretch that would need more is shown as removed and added whole."""

Opcode = tuple[str, int, int, int, int]


def masked_diff(context: Context, old: bytes, new: bytes, old_name: str, new_name: str) -> str:
    if is_binary(old) or is_binary(new):
        return "" if old == new else f"Binary files {readable(old_name)} and {readable(new_name)} differ\n"
    sides = (context.mask(data.decode(errors="replace")) for data in (old, new))
    hunks = unified(*sides)
    return hunks and f"--- {readable(old_name)}\n+++ {readable(new_name)}\n{hunks}"


def unified(old_text: str, new_text: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old_text, new_text))
    lines = []
    for hunk in _hunks(_changes(old, new)):
        before = min(CONTEXT_LINES, hunk[0][1])
        after = min(CONTEXT_LINES, len(old) - hunk[-1][2])
        at, end = hunk[0][1] - before, hunk[-1][2] + after
        lines.append(f"@@ -{_range(at, end)} +{_range(hunk[0][3] - before, hunk[-1][4] + after)} @@\n")
        for _, old_start, old_end, new_start, new_end in hunk:
            lines += [f" {line}" for line in old[at:old_start]]
            lines += [f"-{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end]]
            at = old_end
        lines += [f" {line}" for line in old[at:end]]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _changes(old: list[str], new: list[str]) -> Iterator[Opcode]:
    """Between the lines that both sides have once, and in the same order."""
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
    """The longest run of such lines, by patience sorting."""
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


def _hunks(changes: Iterator[Opcode]) -> list[list[Opcode]]:
    hunks: list[list[Opcode]] = []
    for change in changes:
        if not hunks or change[1] - hunks[-1][-1][2] > 2 * CONTEXT_LINES:
            hunks.append([])
        hunks[-1].append(change)
    return hunks


def _range(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"
