"""What a path should hold once one change to it is taken back, and later work is kept."""

from typing import NamedTuple

from opsgate.hosts.file_state import FileState
from opsgate.output.diffs import merge_text


class Reverted(NamedTuple):
    goal: FileState
    loses_work: bool
    """Whether later work overlaps the change, so that `goal` lacks some of it."""


def revert(before: FileState, written: FileState, now: FileState) -> Reverted:
    """The change took the path from `before` to `written`."""
    if now.type != before.type:
        return Reverted(before, not _same_content(now, written))
    whole = before
    if written.type == before.type:
        mode = before.mode if now.mode == written.mode else now.mode
        whole = before.model_copy(update={"mode": mode, "owner": now.owner})
    elif _same_content(now, before):
        return Reverted(now, False)
    if _same_content(now, written) or _same_content(now, before):
        return Reverted(whole, False)
    if before.content is None or written.content is None or now.content is None:
        return Reverted(whole, True)
    versions = written.content, before.content, now.content
    if (merged := merge_text(*versions)) is not None:
        return Reverted(whole.holding(merged), False)
    merged = merge_text(*versions, prefer_ours=True)
    return Reverted(whole if merged is None else whole.holding(merged), True)


def _same_content(one: FileState, other: FileState) -> bool:
    return (one.type, one.mark) == (other.type, other.mark)
