"""repo.status."""

from typing import Literal

from pydantic import Field

from opsgate import Offset, Page, Result, together
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.diffs import CHANGES
from opsgate_hug.git.filenames import Printable, first_few
from opsgate_hug.git.index import SUBMODULE
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry, read_status
from opsgate_hug.git.submodules import Submodule, SubmoduleState, read_state, read_submodules
from opsgate_hug.tool import RepoInput, hug


class StatusInput(RepoInput, Offset):
    limit: int = Field(100, ge=1, le=1000, description="Most rows to return")
    format: Literal["short", "long"] = Field("short", description="long is only the summary. So it is in Hug")


class ChangedSubmodule(SubmoduleState):
    committed: str | None
    """Its commit in HEAD. `recorded` is the one in the index."""

    @property
    def facts(self) -> list[str]:
        if self.committed and self.recorded and self.committed != self.recorded:
            return [f"staged {self.committed[:SHORT]} -> {self.recorded[:SHORT]}", *super().facts]
        return super().facts


class FileStatus(Result):
    path: Printable
    state: Literal["changed", "conflict", "untracked"]
    staged: str | None = None
    unstaged: str | None = None
    old_path: Printable | None = None
    submodule: ChangedSubmodule | None = None

    def text(self) -> str:
        changes = [f"staged {self.staged}" if self.staged else "", self.unstaged or ""]
        label = ", ".join(filter(None, changes)) or self.state
        path = f"{self.old_path} -> {self.path}" if self.old_path else self.path
        if self.submodule:
            path += f" ({'; '.join(['submodule', *self.submodule.facts])})"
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

    Paths start at the top of the repository. A changed submodule has one row, which counts the edits inside it; to
    list those, set `cwd` to it.
    """
    found = await read_status(repo, renames=True)
    if repo.layout.filters and found.entries:
        repo.context.note(
            f"Its filters ({first_few(repo.layout.filters)}) were not run, so files may only seem modified."
        )
    tracked = {entry.path: _row(entry) for entry in sorted(found.entries, key=lambda entry: not entry.conflicted)}
    await _add_submodules(repo, found.entries, tracked)
    rows = list(tracked.values())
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


async def _add_submodules(repo: Repo, entries: list[StatusEntry], rows: dict[str, FileStatus]) -> None:
    """Say how each changed submodule has changed, and add a row for each that only has edits inside."""
    changed = {entry.path: entry for entry in entries if entry.is_submodule}
    if not changed and not any(key.startswith("submodule.") for key in repo.layout.settings):
        return
    submodules = await read_submodules(repo)
    states = await together(read_state(repo, submodule) for submodule in submodules)
    found = {submodule.path: state for submodule, state in zip(submodules, states, strict=True)}
    for submodule in submodules:
        if _has_edits(submodule, found[submodule.path]):
            row = rows.setdefault(submodule.path, FileStatus(path=submodule.path, state="changed"))
            if row.state == "changed" and row.unstaged is None:
                row.unstaged = CHANGES["M"]
    for path in rows.keys() & {*found, *changed}:
        state = found.get(path) or SubmoduleState(path=path, url=None, state="removed", recorded=None)
        in_head = (
            [blob.id for blob in changed[path].head if blob.mode == SUBMODULE] if path in changed else [state.recorded]
        )
        rows[path].submodule = ChangedSubmodule(**dict(state), committed=in_head[0] if in_head else None)


def _has_edits(submodule: Submodule, state: SubmoduleState) -> bool:
    ignored = submodule.setting("ignore") or submodule.config.get("diff.ignoreSubmodules")
    return ignored not in ("all", "dirty") and bool(state.edited or (state.untracked and ignored != "untracked"))


def _row(entry: StatusEntry) -> FileStatus:
    if entry.conflicted:
        return FileStatus(path=entry.path, state="conflict")
    staged, unstaged = CHANGES.get(entry.staged), CHANGES.get(entry.unstaged)
    return FileStatus(path=entry.path, state="changed", staged=staged, unstaged=unstaged, old_path=entry.old_path)
