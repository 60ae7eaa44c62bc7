from pydantic import Field

from opsgate import NotFound, Paged, Plan, Result, Word
from opsgate_hug.conflicts import run_to_end
from opsgate_hug.git.commits import Head
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.names import Shown
from opsgate_hug.git.repo import Repo
from opsgate_hug.integrating import need_ready
from opsgate_hug.planning import file_lines, plan
from opsgate_hug.tool import RepoInput, hug


class ListStashes(RepoInput, Paged):
    pass


class Stash(Result):
    name: str
    commit: str
    date: str
    subject: Shown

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
async def list_stashes(repo: Repo, params: ListStashes) -> list[Stash]:
    """The stashes, newest first. To put work aside, use w.wip."""
    return await _stashes(repo)


class Apply(RepoInput):
    name: Word = Field("0", description="stash@{N}, or just N")


@hug.change("stash", "apply")
async def apply_stash(repo: Repo, params: Apply) -> Plan:
    """Apply a stash to the working files, and keep it (git stash apply)."""
    await need_ready(repo)
    stash = next((s for s in await _stashes(repo) if s.name in (params.name, f"stash@{{{params.name}}}")), None)
    if stash is None:
        raise NotFound(f"There is no stash {params.name}.", "stash.list shows them.")
    changes = await changed_paths(repo, f"{stash.commit}^", stash.commit)
    if untracked := await repo.find(f"{stash.commit}^3"):
        changes |= await changed_paths(repo, None, untracked)

    async def apply() -> Head:
        return await run_to_end(repo, "stash", "apply", "--quiet", stash.commit)

    effects = [f"apply {stash.name}: {stash.subject}", *file_lines(changes)]
    return await plan(
        repo, effects, apply, writes=changes, sources=[stash.commit, *filter(None, [untracked])], basis=[stash.commit]
    )
