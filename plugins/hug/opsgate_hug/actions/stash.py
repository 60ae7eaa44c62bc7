"""Stashes: stash.list and apply."""

from pydantic import Field

from opsgate import NotFound, Paged, Plan, Result, Word
from opsgate_hug.changes.conflicts import run_reporting_conflicts
from opsgate_hug.changes.merge_rebase import renamed_since, require_ready_to_merge
from opsgate_hug.changes.plans import changed_file_effects, plan_change
from opsgate_hug.git.commits import Head
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.repo import Repo
from opsgate_hug.tool import RepoInput, hug


class ListStashesInput(RepoInput, Paged):
    pass


class Stash(Result):
    name: str
    commit: str
    date: str
    subject: Printable

    def text(self) -> str:
        return f"{self.name} {self.date[:10]} {self.subject}"


async def _stashes(repo: Repo) -> list[Stash]:
    if not await repo.refs("refs/stash"):
        return []
    lines = await repo.git.lines("log", "--walk-reflogs", "--format=%H %cI %gs", "refs/stash", "--")
    return [
        Stash(name=f"stash@{{{number}}}", commit=commit, date=date, subject=subject)
        for number, (commit, date, subject) in enumerate(line.split(" ", 2) for line in lines)
    ]


@hug.read("stash", "list")
async def list_stashes(repo: Repo, params: ListStashesInput) -> list[Stash]:
    """The stashes, newest first. To put work aside, use w.wip."""
    return await _stashes(repo)


class ApplyStashInput(RepoInput):
    name: Word = Field("0", description="stash@{N}, or just N")


@hug.change("stash", "apply")
async def apply_stash(repo: Repo, params: ApplyStashInput) -> Plan:
    """Apply a stash to the working files, and keep it (git stash apply)."""
    await require_ready_to_merge(repo)
    stash = next((s for s in await _stashes(repo) if s.name in (params.name, f"stash@{{{params.name}}}")), None)
    if stash is None:
        raise NotFound(f"There is no stash {params.name}.", "stash.list shows them.")
    changes = await changed_paths(repo, f"{stash.commit}^", stash.commit)
    changes |= await renamed_since(repo, f"{stash.commit}^", changes)
    sources = [stash.commit]
    if untracked := await repo.find(f"{stash.commit}^3"):  # a stash's third parent holds its untracked files
        sources.append(untracked)
        changes |= await changed_paths(repo, None, untracked)

    async def apply() -> Head:
        return await run_reporting_conflicts(repo, "stash", "apply", "--quiet", stash.commit)

    effects = [f"apply {stash.name}: {stash.subject}", *changed_file_effects(changes)]
    return await plan_change(repo, effects, apply, writes=changes, sources=sources, basis=[stash.commit])
