"""What a read's `file` means: the file or folder of that name, or else a pattern."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from opsgate import Ambiguous, NotFound, together
from opsgate_hug.git.filenames import first_few, literal, printable
from opsgate_hug.git.repo import Repo

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class FileFilter:
    path: str = "."
    is_pattern: bool = False

    @property
    def pathspecs(self) -> list[str]:
        """Empty for the whole tree."""
        if self.is_pattern:  # in the first a * also matches slashes, and in the second **/ also matches no folder
            return [f":(top){self.path}", f":(top,glob){self.path}"]
        return [] if self.path == "." else literal([self.path])

    def no_match(self) -> NotFound:
        what = "No file matches the pattern" if self.is_pattern else "There is no file or folder"
        return NotFound(
            printable(f"{what} {self.path}, in those commits or in the work tree."), "file.list shows the files."
        )

    async def require_match(self, repo: Repo, commits: Sequence[str]) -> None:
        """Call this when a read has found nothing, which must not be the answer to a typo."""
        if not self.pathspecs:
            return
        await repo.machine.read_ahead(self.tracked(repo, commits), self.untracked(repo))
        if await self.tracked(repo, commits):
            return
        if not (untracked := await self.untracked(repo)):
            raise self.no_match()
        repo.context.note(f"Untracked or ignored, so not looked at: {first_few(untracked)}.")

    async def tracked(self, repo: Repo, commits: Sequence[str]) -> list[str]:
        """The files that it matches in the index, or in one of these commits."""
        reads = [self.in_commit(repo, commit) for commit in commits]
        if repo.layout.work_tree:
            reads.append(repo.git.fields("ls-files", "-z", "--", *self.pathspecs))
        return sorted({path for paths in await together(reads) for path in paths})

    async def in_commit(self, repo: Repo, commit: str) -> list[str]:
        """Not from ls-tree, which takes no patterns. A HEAD that has no commit yet has no files."""
        flags = ["-r", "-z", "--name-only", "--no-renames"]
        ok = (0, 128) if commit == "HEAD" else (0,)
        return await repo.git.fields("diff-tree", *flags, repo.empty_tree, commit, "--", *self.pathspecs, ok=ok)

    async def untracked(self, repo: Repo) -> list[str]:
        return (
            await repo.git.fields("ls-files", "-z", "--others", "--", *self.pathspecs) if repo.layout.work_tree else []
        )


async def file_filter(repo: Repo, given: str | None, commits: Sequence[str] = ("HEAD",)) -> FileFilter:
    """A name with wildcards is a pattern, unless the work tree or one of the commits has that very name."""
    named = FileFilter(await repo.path(given) if given else ".")
    if not _WILDCARD.search(given or "") or any(await together([named.tracked(repo, commits), named.untracked(repo)])):
        return named
    return FileFilter(named.path, is_pattern=True)


async def one_file(repo: Repo, given: str, commit: str = "HEAD") -> str:
    """The path for a read that is about one file. A pattern must match no more than that."""
    chosen = await file_filter(repo, given, [commit])
    if not chosen.is_pattern:
        return chosen.path
    paths = await chosen.tracked(repo, [commit])
    if len(paths) > 1:
        raise Ambiguous(f"{given} matches several files: {first_few(paths)}.", "This action takes one.")
    return paths[0] if paths else chosen.path  # which may be a deleted file's own name
