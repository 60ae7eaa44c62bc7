"""repo.status."""

from typing import Literal

from pydantic import Field

from opsgate import Offset, Page, Result
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.diffs import CHANGES
from opsgate_hug.git.filenames import Printable, first_few
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry, read_status
from opsgate_hug.tool import RepoInput, hug


class StatusInput(RepoInput, Offset):
    limit: int = Field(100, ge=1, le=1000, description="Most rows to return")
    format: Literal["short", "long"] = Field("short", description="long is only the summary. So it is in Hug")


class FileStatus(Result):
    path: Printable
    state: Literal["changed", "conflict", "untracked"]
    staged: str | None = None
    unstaged: str | None = None
    old_path: Printable | None = None

    def text(self) -> str:
        changes = [f"staged {self.staged}" if self.staged else "", self.unstaged or ""]
        label = ", ".join(filter(None, changes)) or self.state
        path = f"{self.old_path} -> {self.path}" if self.old_path else self.path
        return f"{label}: {path}".replace("\n", "\\n")


class RepoStatus(Page[FileStatus]):
    root: Printable
    branch: Printable | None
    commit: str | None
    upstream: Printable | None
    ahead: int | None
    behind: int | None
    operation: str | None
    bisecting: bool
    clean: bool
    staged: int
    unstaged: int
    untracked: int
    conflicts: int

    def text(self) -> str:
        facts = [f"{self.branch or 'detached HEAD'} at {self.commit[:SHORT] if self.commit else 'no commit yet'}"]
        if self.upstream:
            distance = "gone" if self.ahead is None else f"ahead {self.ahead}, behind {self.behind}"
            facts.append(f"{self.upstream}: {distance}")
        if self.operation:
            facts.append(f"{self.operation} in progress (branch.continue or branch.abort)")
        if self.bisecting:
            facts.append("the user's bisect in progress (they end it with git bisect reset)")
        counts = {name: getattr(self, name) for name in ("conflicts", "staged", "unstaged", "untracked")}
        facts.append(", ".join(f"{count} {name}" for name, count in counts.items() if count) or "clean")
        return "\n".join([f"{self.root}: {'; '.join(facts)}", *(row.text() for row in self.items)])


@hug.read("repo", "status")
async def status(repo: Repo, params: StatusInput) -> RepoStatus:
    """The branch, its distance from upstream, and each changed or untracked file (git status).

    Paths start at the top of the repository. A submodule counts as changed when its commit has; for edits inside
    one, set `cwd` to it.
    """
    found = await read_status(repo, renames=True)
    if repo.layout.filters and found.entries:
        repo.context.note(
            f"Its filters ({first_few(repo.layout.filters)}) were not run, so files may only seem modified."
        )
    rows = [_row(entry) for entry in sorted(found.entries, key=lambda entry: not entry.conflicted)]
    rows += [FileStatus(path=path, state="untracked") for path in found.untracked]
    return RepoStatus(
        items=rows if params.format == "short" else [],
        root=repo.root,
        branch=found.branch,
        commit=found.commit,
        upstream=found.upstream,
        ahead=found.ahead,
        behind=found.behind,
        operation=repo.layout.operation,
        bisecting=repo.layout.is_bisecting,
        clean=not rows,
        staged=sum(row.staged is not None for row in rows),
        unstaged=sum(row.unstaged is not None for row in rows),
        untracked=len(found.untracked),
        conflicts=len(found.conflicts),
    )


def _row(entry: StatusEntry) -> FileStatus:
    if entry.conflicted:
        return FileStatus(path=entry.path, state="conflict")
    staged, unstaged = CHANGES.get(entry.staged), CHANGES.get(entry.unstaged)
    return FileStatus(path=entry.path, state="changed", staged=staged, unstaged=unstaged, old_path=entry.old_path)
