"""The files of the work tree or of a revision: file.list and grep."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from opsgate import MASK, InvalidInput, Offset, Result, Word, together
from opsgate_hug.git.file_filters import FileFilter, file_filter
from opsgate_hug.git.filenames import Printable, decode, encode, literal
from opsgate_hug.git.index import read_flags, unseen_files
from opsgate_hug.git.log_pages import LOOKAHEAD
from opsgate_hug.git.masking import MaskedLine, mask_whole
from opsgate_hug.git.matching import as_expression, lines_that_match
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.search import FILE_BYTES
from opsgate_hug.tool import Path, Query, RepoInput, hug

FILES_AT_ONCE = 100
LINE_LENGTH = 240

_GREP = ("grep", "-z", "-I", "--no-color", "--no-column", "--no-textconv", "--full-name")
_GREP_LINE = re.compile(r"([^\0]*)\0(\d+)\0(.*)\n")


class ListTreeInput(RepoInput, Offset):
    limit: int = Field(100, ge=1, le=1000, description="Most rows to return")
    file: Path | None = Field(None, description="A folder or a pattern")
    revision: Word | None = Field(None, description="Default: the work tree")
    untracked: bool = False

    async def locate(self, repo: Repo) -> tuple[str | None, FileFilter]:
        """The commit, or None for the work tree, and the files."""
        revision = self.revision or (None if repo.layout.work_tree else "HEAD")
        if revision and self.untracked:
            raise InvalidInput("A revision has no untracked files.", "Leave out one of the two.")
        commit = await repo.resolve(revision) if revision else None
        return commit, await file_filter(repo, self.file, [commit or "HEAD"])


class ListedFile(Result):
    path: Printable

    def text(self) -> str:
        return self.path.replace("\n", "\\n")


@hug.read("file", "list")
async def list_files(repo: Repo, params: ListTreeInput) -> list[ListedFile]:
    """The tracked files (git ls-files), or those of a `revision`. `file` narrows them to a folder or a pattern.

    `untracked` adds the new files that are not ignored.
    """
    commit, files = await params.locate(repo)
    if commit:
        paths = await files.in_commit(repo, commit)
    else:
        others = ["--others", "--exclude-standard"] if params.untracked else []
        paths = await repo.git.fields("ls-files", "-z", "--cached", *others, "--", *files.pathspecs)
    if not paths:
        await files.require_match(repo, [commit or "HEAD"])
    return [ListedFile(path=path) for path in sorted(set(paths), key=encode)]


class GrepInput(ListTreeInput):
    limit: int = Field(50, ge=1, le=1000, description="Most rows to return")
    query: Query
    mode: Literal["code", "regex"] = "code"


class MatchingLine(Result):
    path: Printable
    line: int
    content: Printable

    def text(self) -> str:
        return f"{self.path}:{self.line}: {self.content}"


@hug.read("file", "grep")
async def grep(repo: Repo, params: GrepInput) -> list[MatchingLine]:
    """The lines of the tracked files, or of a `revision`, that hold `query` (git grep). Secrets never match.

    Case counts only if the query has a capital. `mode=regex` takes an extended regular expression. `file` is a
    folder or a pattern, and `untracked` adds the new files that are not ignored.
    """
    if "\n" in params.query:
        raise InvalidInput("The query has a line break, and a search goes line by line.", "Give one line.")
    commit, files = await params.locate(repo)
    search = _Search(repo, params.query, params.mode == "regex", commit, params.untracked)
    most = params.offset + params.limit + LOOKAHEAD
    matches = await search.run(files, most)
    if not (matches or search.is_regex) and (regex := as_expression(params.query)):
        matches = await replace(search, query=regex, is_regex=True, exit_codes=(0, 1, 128)).run(files, most)
        if matches:
            repo.context.note("No line holds that text, so it was read as a regular expression.")
    if not matches:
        await files.require_match(repo, [commit or "HEAD"])
    if len(matches) >= most:
        repo.context.note(f"Counting stopped at {most}.")
    return matches[:most]


@dataclass(frozen=True)
class _Search:
    """Git searches the real files. A line that it finds counts only if what masking leaves of it matches too."""

    repo: Repo
    query: str
    is_regex: bool
    commit: str | None
    untracked: bool
    exit_codes: tuple[int, ...] = (0, 1)
    """With 128, an invalid expression finds nothing."""

    @property
    def ignores_case(self) -> bool:
        letters = re.sub(r"\\.", "", self.query) if self.is_regex else self.query
        return letters == letters.lower()

    @property
    def flags(self) -> list[str]:
        case = ["--ignore-case"] if self.ignores_case else []
        return [*case, "--extended-regexp" if self.is_regex else "--fixed-strings", "-e", self.query]

    async def run(self, files: FileFilter, most: int) -> list[MatchingLine]:
        sources = [[self.commit]] if self.commit else [[], ["--untracked"]] if self.untracked else [[]]

        async def read_unseen() -> list[str]:
            """Git would search the index for these, but their lines are read from disk."""
            return [] if self.commit else unseen_files(self.repo, await read_flags(self.repo, files.pathspecs))

        searches = [
            self.repo.git.fields(*_GREP, "-l", *self.flags, *source, "--", *files.pathspecs, ok=self.exit_codes)
            for source in sources
        ]
        listed = await together([*searches, read_unseen()])
        paths = sorted({self._path(name) for names in listed for name in names}, key=encode)
        hidden = set(await self.repo.protected(paths))  # in silence, since a note would tell that they matched
        paths = [path for path in paths if path not in hidden]
        matches: list[MatchingLine] = []
        for start in range(0, len(paths), FILES_AT_ONCE):
            matches += await self._search(paths[start : start + FILES_AT_ONCE])
            if len(matches) >= most:
                break
        return matches

    def _path(self, name: str) -> str:
        return name.removeprefix(f"{self.commit}:") if self.commit else name

    async def _search(self, paths: list[str]) -> list[MatchingLine]:
        # A folder that has become a symlink may lead out of the roots, and git would follow it.
        on_disk = [] if self.commit else paths
        await self.repo.machine.read_ahead(
            self._read_lines(paths, self.flags), self._read_lines(paths, ["-e", ""]), self.repo.disk.lstat(on_disk)
        )
        hits, whole = await self._read_lines(paths, self.flags), await self._read_lines(paths, ["-e", ""])
        if hits is None or whole is None:
            halves = [paths[: len(paths) // 2], paths[len(paths) // 2 :]] if len(paths) > 1 else []
            return [match for half in halves for match in await self._search(half)]
        allowed = paths if self.commit else await self.repo.disk.lstat(on_disk)
        found: list[tuple[str, int, MaskedLine]] = []
        for path in (path for path in paths if path in allowed and path in hits):
            text = "".join(f"{line}\n" for line in whole.get(path, {}).values())
            lines = dict(enumerate((await mask_whole(self.repo.context, text)).lines, 1))
            # A file that was saved between the two reads has lines that differ.
            found += [(path, n, lines[n]) for n, line in hits[path].items() if n in lines and lines[n].plain == line]
        confirmed = await self._confirm([line for _, _, line in found])
        return [
            MatchingLine(path=path, line=number, content=self._excerpt(line.text))
            for (path, number, line), matches in zip(found, confirmed, strict=True)
            if matches
        ]

    async def _read_lines(self, paths: Sequence[str], flags: Sequence[str]) -> dict[str, dict[int, str]] | None:
        """Each file's matching lines by their numbers. None if they are too many to read at once."""
        source = [self.commit] if self.commit else ["--untracked", "--no-exclude-standard"]
        done = await self.repo.git.run(
            *_GREP, "-n", *flags, *source, "--", *literal(paths), ok=self.exit_codes, max_bytes=FILE_BYTES
        )
        lines: dict[str, dict[int, str]] = {}
        for name, number, line in [] if done.cut else _GREP_LINE.findall(decode(done.stdout)):
            lines.setdefault(self._path(name), {})[int(number)] = line
        return None if done.cut else lines

    async def _confirm(self, lines: Sequence[MaskedLine]) -> list[bool]:
        masked = [line for line in lines if line.text != line.plain]
        if self.is_regex:
            positions = await lines_that_match(self.repo, self.query, masked, ignore_case=self.ignores_case)
            visible = {masked[at] for at in positions}
        else:
            visible = {line for line in masked if any(self._find(piece) >= 0 for piece in line.text.split(MASK))}
        return [line.text == line.plain or line in visible for line in lines]

    def _find(self, text: str) -> int:
        """In bytes, since folding more cases than git does would tell on a guess."""
        return (encode(text).lower() if self.ignores_case else encode(text)).find(encode(self.query))

    def _excerpt(self, line: str) -> str:
        line = line.strip()
        if len(line) <= LINE_LENGTH:
            return line
        start = max(line.lower().find(self.query.lower()) - LINE_LENGTH // 3, 0)
        end = start + LINE_LENGTH
        return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
