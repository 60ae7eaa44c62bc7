"""Working out what a merge or a rebase would do, before it runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from opsgate import Failed, Plan
from opsgate_hug.changes.conflicts import run_reporting_conflicts
from opsgate_hug.changes.plans import changed_file_effects, plan_change
from opsgate_hug.git.commits import Head, read_range
from opsgate_hug.git.diffs import changed_paths, paths_in
from opsgate_hug.git.filenames import first_few
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status


@dataclass(frozen=True)
class PreparedMerge:
    """A merge or rebase that brings in `commit`. If it has no effects, the branch already has that commit."""

    commit: str
    effects: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    destroys: bool = False

    async def plan(self, repo: Repo) -> Plan:
        async def apply() -> Head:
            return await run_reporting_conflicts(repo, *self.args)

        return await plan_change(
            repo,
            self.effects,
            apply,
            writes=self.writes,
            sources=self.sources,
            moves_head=True,
            basis=[self.commit],
            warnings=self.warnings,
        )


async def require_ready_to_merge(repo: Repo) -> None:
    """Fail if an operation is in progress, or a file is in conflict."""
    repo.require_no_operation()
    (await read_status(repo)).require_no_conflicts()


async def require_no_edits(repo: Repo) -> None:
    if edited := [entry.path for entry in (await read_status(repo)).entries]:
        raise Failed(
            f"A rebase needs these committed first: {first_few(edited)}.",
            "Commit them, or park them with w.wip. Unlike plain git with rebase.autoStash, this never stashes them.",
        )


async def prepare_merge(repo: Repo, name: str, commit: str, flags: list[str], *, revision: str = "") -> PreparedMerge:
    """Given a `revision` that names the commit, git words the message and labels conflicts as it would for the user."""
    head = await repo.head()
    base = await _merge_base(repo, head, name, commit) if head else None
    if base == commit:
        return PreparedMerge(commit)
    if base != head and "--ff-only" in flags:
        raise Failed(
            f"This branch and {name} have diverged.",
            "Choose how to join them: a rebase, or a merge. branch.merge with ff=allow overrides git's settings.",
        )
    theirs = await changed_paths(repo, base, commit)
    ours = await changed_paths(repo, base, head)
    if "D" in ours.values():
        theirs |= await renamed_since(repo, base, theirs)
    how = "squash" if "--squash" in flags else "merge"
    summary = f"{how} {name} into {await repo.branch() or 'HEAD'}"
    if base == head and "--no-ff" not in flags and "--squash" not in flags:
        summary += ", which is a fast-forward"
    incoming = await read_range(repo, commit, f"^{head}") if head else await read_range(repo, commit)
    effects = [summary, *incoming.effects("bring in", mark_pushed=False), *changed_file_effects(theirs)]
    args = ["merge", "--no-edit", "--no-autostash"]
    if not revision and not any(flag.startswith("--message") for flag in flags):
        args.append(f"--message=Merge {name}")
    args += [*flags, revision or commit]
    return PreparedMerge(
        commit, effects, args, writes=set(theirs), warnings=_overlap_warnings(set(theirs) & set(ours)), sources=[commit]
    )


async def prepare_rebase(
    repo: Repo, name: str, commit: str, flags: Sequence[str] = (), *, fork: str | None = None
) -> PreparedMerge:
    """`fork` is where the branch left an upstream that may have been rewritten since. Only later commits are kept."""
    head = await repo.resolve("HEAD")
    base = await _merge_base(repo, head, name, commit)
    if fork and await repo.is_ancestor(fork, commit):
        fork = None
    if base == commit and not fork:
        # Even on top of its target, a branch is rebased if it holds merges, which git then flattens.
        merges = await repo.git.lines("rev-list", "-1", "--merges", head, f"^{commit}", "--")
        if not merges or "--rebase-merges" in flags:
            return PreparedMerge(commit)
    await require_no_edits(repo)
    replayed = await read_range(repo, head, f"^{fork or commit}")
    theirs = await changed_paths(repo, fork or base, commit)
    ours = await paths_in(repo, head, f"^{commit}")
    effects = [f"rebase {await repo.branch() or 'HEAD'} onto {name}", *replayed.effects("rewrite")]
    if fork:
        effects += (await read_range(repo, fork, f"^{commit}")).effects(f"drop, as {name} did,")
    effects += (await read_range(repo, commit, f"^{head}")).effects(
        "bring in", mark_pushed=False
    ) + changed_file_effects(theirs)
    # rebase.updateRefs would move branches that no snapshot holds. Its flag is newer than git 2.30.
    args = ["-c", "rebase.updateRefs=false", "rebase", "--no-autostash", "--no-autosquash", *flags]
    args += ["--onto", commit, fork] if fork else [commit]
    warnings = replayed.rewrite_warnings() + _overlap_warnings(ours & set(theirs))
    return PreparedMerge(
        commit, effects, args, {*theirs, *ours}, warnings, sources=[f"{head}...{commit}"], destroys=bool(fork)
    )


async def renamed_since(repo: Repo, base: str | None, paths: Collection[str]) -> dict[str, str]:
    """The names that HEAD has given to these files of `base`, each marked as modified. A merge writes to those."""
    if not (base and await repo.head()):
        return {}
    flags = ["-r", "-z", "--name-status", "--find-renames", "--diff-filter=R"]
    fields = await repo.git.fields("diff-tree", *flags, base, "HEAD", "--")
    return {new: "M" for old, new in zip(fields[1::3], fields[2::3], strict=True) if old in paths}


async def _merge_base(repo: Repo, head: str, name: str, commit: str) -> str:
    if base := await repo.merge_base(head, commit):
        return base
    raise Failed(f"This branch shares no history with {name}.", "Check the name. A shallow clone may lack the link.")


def _overlap_warnings(paths: set[str]) -> list[str]:
    return [f"Changed on both sides, so they may conflict: {first_few(sorted(paths))}"] if paths else []
