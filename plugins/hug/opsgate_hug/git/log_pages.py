"""A page of `git log`, and searching its messages so that no secret is found."""

import posixpath
from collections.abc import Sequence
from functools import partial

from opsgate import MASK, Page
from opsgate_hug.git.commits import COLUMNS, FORMAT, Commit, parse_commits
from opsgate_hug.git.file_filters import FileFilter
from opsgate_hug.git.filenames import encode
from opsgate_hug.git.masking import MaskedFile
from opsgate_hug.git.matching import as_expression, escape, lines_that_match
from opsgate_hug.git.repo import Repo

LOOKAHEAD = 200
"""How many rows past the end of a page are counted for its total. Counting a whole long history is slow."""


async def commit_page(
    repo: Repo, args: Sequence[str], files: FileFilter, offset: int, limit: int, *, search: str | None = None
) -> Page[Commit]:
    """`search` is text that the message must hold. If none does, it is tried as a regular expression."""
    most = offset + limit + LOOKAHEAD
    scope = ["--", *files.pathspecs]
    # --follow works only for a file. It does not go with --skip, so the page is cut out below.
    read = partial(repo.git.fields, "log", *FORMAT, f"--max-count={most}", "--fixed-strings", *args)
    if files.pathspecs and not files.is_pattern:
        list_folder = partial(repo.git.fields, "ls-tree", "-dz", "HEAD", *files.pathspecs, ok=(0, 128))
        if "." in posixpath.basename(files.path) and not search:  # so probably a file
            await repo.machine.read_ahead(list_folder(), read("--follow", *scope))
        if not await list_folder():
            scope = ["--follow", *scope]
    if not search:
        fields = await read(*scope)
    elif not (fields := await _search_messages(repo, search, [*args, *scope], most, is_regex=False)):
        if regex := as_expression(search):
            fields = await _search_messages(repo, regex, [*args, *scope], most, is_regex=True)
        if fields:
            repo.context.note("No message holds that text, so it was read as a regular expression.")
    total = len(fields) // COLUMNS
    if total == most:
        repo.context.note(f"Counting stopped at {most}.")
    rows = parse_commits(fields[offset * COLUMNS : (offset + limit) * COLUMNS])
    return Page(items=rows, start=offset, total=total)


async def require_in_history(repo: Repo, files: FileFilter, tips: Sequence[str]) -> None:
    """Call this when a read of history has found nothing. A file that any older commit had is no typo."""
    if files.pathspecs and not await repo.git.lines("log", "-1", "--format=%H", *tips, "--", *files.pathspecs):
        await files.require_match(repo, ["HEAD"])


async def _search_messages(repo: Repo, search: str, args: Sequence[str], most: int, *, is_regex: bool) -> list[str]:
    """The fields of the first commits whose masked message matches."""
    flags = [f"{FORMAT[0]}%x00%B", *FORMAT[1:], "--extended-regexp" if is_regex else "--fixed-strings"]
    if is_regex:  # git reads --author as it reads --grep
        args = [escape(arg) if arg.startswith("--author=") else arg for arg in args]
    ok = (0, 128) if is_regex else (0,)  # text that is no valid expression finds nothing
    asked = most
    while True:
        fields = await repo.git.fields("log", *flags, f"--grep={search}", f"--max-count={asked}", *args, ok=ok)
        rows = [fields[start : start + COLUMNS + 1] for start in range(0, len(fields), COLUMNS + 1)]
        messages = [MaskedFile(row[-1], await repo.context.mask_file(row[-1])) for row in rows]
        verdicts = await _match_regex(repo, search, messages) if is_regex else _match_text(search, messages)
        found = [field for row, matches in zip(rows, verdicts, strict=True) if matches for field in row[:-1]]
        if len(rows) < asked or len(found) >= most * COLUMNS:
            return found[: most * COLUMNS]
        asked *= 2


def _match_text(search: str, messages: Sequence[MaskedFile]) -> list[bool]:
    wanted = encode(search).lower().split(b"\n")  # bytes, since folding more cases than git does would tell on a guess
    return [
        not message.has_secrets
        or any(line in encode(piece).lower() for piece in message.text.split(MASK) for line in wanted)
        for message in messages
    ]


async def _match_regex(repo: Repo, regex: str, messages: Sequence[MaskedFile]) -> list[bool]:
    lines = [(number, line) for number, message in enumerate(messages) if message.has_secrets for line in message.lines]
    matching = {lines[at][0] for at in await lines_that_match(repo, regex, [line for _, line in lines])}
    return [not message.has_secrets or number in matching for number, message in enumerate(messages)]
