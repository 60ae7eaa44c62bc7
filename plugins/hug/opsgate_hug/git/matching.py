"""Regular expressions as git reads them, and trying one on no more of a line than masking leaves in view."""

import re
from collections.abc import Sequence

from opsgate import MASK
from opsgate_hug.git.filenames import encode
from opsgate_hug.git.masking import MaskedLine
from opsgate_hug.git.repo import Repo

_SPECIAL = re.compile(r"[\\.\[{()*+?^$|]")
_LOOKS_PAST_AN_END = re.compile(r"[$\n]|\\[bB<>`']|\[:[<>]")


def escape(text: str) -> str:
    """An extended regular expression that matches this text."""
    return _SPECIAL.sub(r"\\\g<0>", text)


def as_expression(text: str) -> str | None:
    """Text that has found nothing, as an extended expression. None if that would make no difference."""
    if not _SPECIAL.search(text) or "\n" in text:
        return None
    return text.replace(r"\|", "|")  # which is "or" in the basic expressions that plain git reads


async def lines_that_match(
    repo: Repo, regex: str, lines: Sequence[MaskedLine], *, ignore_case: bool = True
) -> set[int]:
    """The positions of the lines whose visible parts match. grep on the host reads the expression as git does."""
    pieces = [(number, piece) for number, line in enumerate(lines) for piece in _visible_pieces(regex, line)]
    if not pieces or "\n" in regex:  # at which grep would start another expression
        return set()
    stdin = encode("".join(f"{piece}\n" for _, piece in pieces))
    grep = ["grep", "-ain" if ignore_case else "-an", "-E", "-e", regex]
    done = await repo.machine.run(grep, stdin=stdin, ok=(0, 1), max_bytes=2 * len(stdin) + 20 * len(pieces))
    return {pieces[int(line.partition(b":")[0]) - 1][0] for line in done.stdout.split(b"\n")[:-1]}


def _visible_pieces(regex: str, line: MaskedLine) -> list[str]:
    """An anchor must not take a mask's edge for a line's."""
    if line.text == line.plain:
        return [line.plain]
    return [] if _LOOKS_PAST_AN_END.search(regex) else line.text.split(MASK)[: 1 if "^" in regex else None]
