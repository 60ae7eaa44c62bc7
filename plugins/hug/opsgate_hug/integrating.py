"""Merging and rebasing, worked out before they run."""

from dataclasses import dataclass, field

from opsgate import Failed, Plan
from opsgate_hug.conflicts import run_to_end
from opsgate_hug.git.commits import Head, span
from opsgate_hug.git.diffs import changed_paths, paths_in
from opsgate_hug.git.names import some
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.planning import file_lines, plan


@dataclass(frozen=True)
class Integration:
    """With no effects, the branch already has that commit."""

    commit: str
    effects: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    async def plan(self, repo: Repo) -> Plan:
        async def apply() -> Head:
            return await run_to_end(repo, *self.args)

        return await plan(
            repo,
            self.effects,
            apply,
            writes=self.writes,
            sources=self.sources,
            basis=[self.commit],
            warnings=self.warnings,
        )


async def need_ready(repo: Repo) -> None:
    repo.need_idle()
    (await read_status(repo)).need_no_conflicts()


async def merging(repo: Repo, name: str, commit: str, flags: list[str]) -> Integration:
    head = await repo.head()
    base = await _base(repo, head, name, commit) if head else None
    if base == commit:
        return Integration(commit)
    if base != head and "--ff-only" in flags:
        raise Failed(f"This branch and {name} have diverged.", "Choose how to join them: a merge or a rebase.")
    theirs, ours = await changed_paths(repo, base, commit), await changed_paths(repo, base, head)
    how = "squash" if "--squash" in flags else "merge"
    forward = ", which is a fast-forward" * (base == head and not {"--no-ff", "--squash"} & set(flags))
    effects = [f"{how} {name} into {await repo.branch() or 'HEAD'}{forward}"]
    effects += (await span(repo, commit, *([f"^{head}"] if head else []))).lines("bring in", mark_pushed=False)
    named = [] if any(flag.startswith("--message") for flag in flags) else [f"--message=Merge {name}"]
    args = ["merge", "--no-edit", "--no-autostash", *named, *flags, commit]
    return Integration(
        commit, effects + file_lines(theirs), args, set(theirs), _overlap(set(theirs) & set(ours)), [commit]
    )


async def rebasing(repo: Repo, name: str, commit: str) -> Integration:
    head = await repo.resolve("HEAD")
    base = await _base(repo, head, name, commit)
    if base == commit:
        return Integration(commit)
    if edited := [entry.path for entry in (await read_status(repo)).entries]:
        raise Failed(f"A rebase needs these committed first: {some(edited)}.", "Commit them, or park them with w.wip.")
    replayed = await span(repo, head, f"^{commit}")
    theirs, ours = await changed_paths(repo, base, commit), await paths_in(repo, head, f"^{commit}")
    effects = [f"rebase {await repo.branch() or 'HEAD'} onto {name}", *replayed.lines("rewrite")]
    effects += (await span(repo, commit, f"^{head}")).lines("bring in", mark_pushed=False) + file_lines(theirs)
    # rebase.updateRefs would move branches that no snapshot holds. Its flag is newer than git 2.30.
    args = ["-c", "rebase.updateRefs=false", "rebase", "--no-autostash", "--no-autosquash", commit]
    warnings = replayed.rewrite_warnings() + _overlap(ours & set(theirs))
    return Integration(commit, effects, args, {*theirs, *ours}, warnings, [f"{head}...{commit}"])


async def _base(repo: Repo, head: str, name: str, commit: str) -> str:
    if base := await repo.merge_base(head, commit):
        return base
    raise Failed(f"This branch shares no history with {name}.", "Check the name. A shallow clone may lack the link.")


def _overlap(paths: set[str]) -> list[str]:
    return [f"Changed on both sides, so they may conflict: {some(sorted(paths))}"] * bool(paths)
