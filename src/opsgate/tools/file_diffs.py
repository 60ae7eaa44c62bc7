"""Diffs of files that may hold secrets."""

import asyncio
from collections.abc import Callable, Sequence

from opsgate.hosts.context import Context
from opsgate.hosts.file_state import readable
from opsgate.output.diffs import is_binary, unified
from opsgate.output.masking import hide


def file_diff(context: Context, old: bytes, new: bytes, old_name: str, new_name: str, *, context_lines: int = 3) -> str:
    """A unified diff. Both sides are masked first, so that it cannot confirm a guess at a secret.

    For large files, call it with `asyncio.to_thread`.
    """
    return _diff(old, new, old_name, new_name, context.mask, context_lines)


def _diff(old: bytes, new: bytes, old_name: str, new_name: str, mask: Callable[[str], str], context_lines: int) -> str:
    old_name, new_name = readable(old_name), readable(new_name)
    if is_binary(old) or is_binary(new):
        return "" if old == new else f"Binary files {old_name} and {new_name} differ\n"
    hunks = unified(mask(old.decode(errors="replace")), mask(new.decode(errors="replace")), context_lines)
    return f"--- {old_name}\n+++ {new_name}\n{hunks}" if hunks else ""


async def approvers_diff(
    context: Context, old: bytes, new: bytes, old_name: str, new_name: str, written: Sequence[str], context_lines: int
) -> str:
    """Only the secrets that the file held before, and that the caller has not `written` again, are masked."""
    old_text, new_text = old.decode(errors="replace"), new.decode(errors="replace")
    spans = {text: await context.secret_spans(text) for text in (old_text, new_text)}

    def diff() -> str:
        hidden = {old_text[start:end] for start, end in spans[old_text]}
        if new_text in written:
            hidden -= {new_text[start:end] for start, end in spans[new_text]}
        else:
            hidden = {secret for secret in hidden if not any(secret in text for text in written)}

        def mask(text: str) -> str:
            return hide(text, [(start, end) for start, end in spans[text] if text[start:end] in hidden])

        return _diff(old, new, old_name, new_name, mask, context_lines)

    return await asyncio.to_thread(diff)
