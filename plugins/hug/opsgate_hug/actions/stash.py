"""Stashes: stash.list, push, apply, pop and drop."""

import re
from contextlib import nullcontext
from dataclasses import replace

from pydantic import Field

from opsgate import Failed, NotFound, Paged, Plan, Result, Word, flags
from opsgate_hug.changes.conflicts import run_reporting_conflicts
from opsgate_hug.changes.merge_rebase import renamed_since, require_ready_to_merge
from opsgate_hug.changes.plans import changed_file_effects, plan_change
from opsgate_hug.changes.staging import SelectedFiles, select_files, stage_with_rollback
from opsgate_hug.git.commits import SHORT, Head
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import Printable, file_effects, first_few, literal, nul_list
from opsgate_hug.git.index import read_assumed_unchanged, refresh_index, scratch_index, set_index
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.stashes import STASH, StashEntry, drop_stash, read_stashes
from opsgate_hug.git.status import read_work_ahead
from opsgate_hug.tool import Message, PathsInput, RepoInput, hug


class ListStashesInput(RepoInput, Paged):
    pass


class Stash(Result):
    name: str
    commit: str
    date: str
    subject: Printable

    @classmethod
    def at(cls, number: int, entry: StashEntry) -> "Stash":
        return cls(name=f"stash@{{{number}}}", **entry._asdict())

    def text(self) -> str:
        return f"{self.name} {self.date[:10]} {self.subject}"


@hug.read("stash", "list")
async def list_stashes(repo: Repo, params: ListStashesInput) -> list[Stash]:
    """The stashes, newest first. repo.show with one as `commit` gives its changes to tracked files."""
    return [Stash.at(number, entry) for number, entry in enumerate(await read_stashes(repo))]


class PushStashInput(PathsInput):
    message: Message | None = None
    untracked: bool = False


@hug.change("stash", "push")
async def push_stash(repo: Repo, params: PushStashInput) -> Plan:
    """Put edits aside, all or those of `paths` (git stash push). No commit hook runs. stash.pop takes them back.

    An untracked file goes only with `untracked`, or if `paths` names it.
    """
    scope = await params.scope(repo) or ["."]
    await read_work_ahead(repo, read_assumed_unchanged(repo))
    await require_ready_to_merge(repo)
    head, found = await repo.resolve("HEAD"), await select_files(repo, scope)
    dropped = {entry.path for entry in found.entries} & set(found.status.untracked)
    others = [path for path in found.untracked if path not in dropped]
    chosen = replace(
        found,
        entries=[entry for entry in found.entries if not entry.is_submodule and entry.path not in dropped],
        untracked=[path for path in others if params.untracked or path in scope],
    )
    warnings = list(found.warnings)
    if dropped:
        warnings.append(f"Staged to be untracked, which no stash can hold, so left here: {first_few(sorted(dropped))}")
    if left := sorted(set(others) - set(chosen.untracked)):
        warnings.append(f"Untracked, so left here, as untracked=true is not set: {first_few(left)}")
    args = ["stash", "push", "--quiet", *flags(include_untracked=bool(chosen.untracked))]
    if params.message:
        args.append(f"--message={params.message}")
    pathspecs = await _pathspecs(repo, chosen)
    if pathspecs:
        args += ["--pathspec-from-file=-", "--pathspec-file-nul"]
    # Git cannot stash an entry from `git add -N`, so those are staged first.
    intended = replace(chosen, entries=[entry for entry in chosen.entries if entry.is_intent_to_add], untracked=[])

    async def apply() -> Stash | None:
        async with stage_with_rollback(repo, intended):
            await _stash_only(repo, chosen, args, pathspecs)
        return next((Stash.at(0, entry) for entry in await read_stashes(repo)), None)

    effects = file_effects("stash", chosen.paths)
    return await plan_change(
        repo,
        effects,
        apply,
        writes=chosen.paths,
        sources=[head],
        refs=[STASH],
        parks=True,
        resets=chosen.paths,
        warnings=warnings,
    )


async def _stash_only(repo: Repo, chosen: SelectedFiles, args: list[str], pathspecs: list[str]) -> None:
    """Whatever the pathspecs, a stash holds the whole index. So git is given one in which nothing else is staged."""
    paths = set(chosen.paths)
    others = {
        entry.path: entry.head
        for entry in chosen.status.entries
        if entry.path not in paths and (entry.staged != "." or entry.is_intent_to_add)
    }
    async with scratch_index(repo, others) if others else nullcontext() as index:
        try:
            await repo.git.apply(*args, stdin=nul_list(pathspecs), index=index)
        except Failed as error:
            # If only the index differed from HEAD, git does it all, and then fails to reverse an empty patch.
            if not re.search("No valid patches|unrecognized input", error.message):
                raise
    if others:
        await set_index(repo, {entry.path: entry.head for entry in chosen.entries})
        await refresh_index(repo)


async def _pathspecs(repo: Repo, chosen: SelectedFiles) -> list[str]:
    """What makes git stash just these files. With none it resets the whole tree, assume-unchanged files too."""
    status, paths = chosen.status, set(chosen.paths)
    changed = [*(entry.path for entry in status.entries), *(status.untracked if chosen.untracked else ())]
    others = [path for path in changed if path not in paths]
    if not (others or await read_assumed_unchanged(repo)):
        return []
    # Git fails on a pathspec that matches only a staged deletion. One for everything, less the rest, it takes.
    if len(paths) < len(others) and all(entry.staged != "D" for entry in chosen.entries):
        return literal(sorted(paths))
    return [".", *(f":(exclude,literal){path.rstrip('/')}" for path in others)]


class StashInput(RepoInput):
    name: Word = Field("0", description="stash@{N}, or just N")

    async def find(self, repo: Repo) -> tuple[str, StashEntry]:
        for number, entry in enumerate(await read_stashes(repo)):
            label = f"stash@{{{number}}}"
            if self.name in (label, str(number)) or (len(self.name) >= 7 and entry.commit.startswith(self.name)):
                return label, entry
        raise NotFound(
            f"There is no stash {self.name}.", "stash.list shows them, and repo.lost those that were dropped."
        )


@hug.change("stash", "apply")
async def apply_stash(repo: Repo, params: StashInput) -> Plan:
    """Apply a stash to the working files, and keep it (git stash apply). `name` may be an id from repo.lost."""
    await read_work_ahead(repo, read_stashes(repo))
    await require_ready_to_merge(repo)
    if re.fullmatch("[0-9a-f]{7,}", params.name) and await repo.find(f"{params.name}^2"):
        commit = await repo.resolve(params.name)
        subject = await repo.git.text("log", "-1", "--format=%s", commit, "--")
        return await _plan_apply(repo, f"{commit[:SHORT]}: {subject}", commit, drops=False)
    label, entry = await params.find(repo)
    return await _plan_apply(repo, f"{label}: {entry.subject}", entry.commit, drops=False)


@hug.change("stash", "pop")
async def pop(repo: Repo, params: StashInput) -> Plan:
    """Apply a stash and drop it (git stash pop). If it conflicts, it is kept."""
    await read_work_ahead(repo, read_stashes(repo))
    await require_ready_to_merge(repo)
    label, entry = await params.find(repo)
    return await _plan_apply(repo, f"and drop {label}: {entry.subject}", entry.commit, drops=True)


async def _plan_apply(repo: Repo, label: str, commit: str, *, drops: bool) -> Plan:
    await repo.machine.read_ahead(changed_paths(repo, f"{commit}^", commit), repo.find(f"{commit}^3"))
    changes = await changed_paths(repo, f"{commit}^", commit)
    changes |= await renamed_since(repo, f"{commit}^", changes)
    sources = [commit]
    if untracked := await repo.find(f"{commit}^3"):  # a stash's third parent holds its untracked files
        sources.append(untracked)
        changes |= await changed_paths(repo, None, untracked)

    async def apply() -> Head:
        head = await run_reporting_conflicts(repo, "stash", "apply", "--quiet", commit)
        if drops:
            await drop_stash(repo, commit)
        return head

    effects = [f"apply {label}", *changed_file_effects(changes)]
    return await plan_change(
        repo, effects, apply, writes=changes, sources=sources, drops_stash=commit if drops else None, basis=[commit]
    )


@hug.change("stash", "drop", destroys=True)
async def drop(repo: Repo, params: StashInput) -> Plan:
    """Delete a stash without applying it (git stash drop)."""
    label, entry = await params.find(repo)
    commit = entry.commit
    await repo.machine.read_ahead(changed_paths(repo, f"{commit}^", commit), repo.find(f"{commit}^3"))
    changes = await changed_paths(repo, f"{commit}^", commit)
    if untracked := await repo.find(f"{commit}^3"):
        changes |= await changed_paths(repo, None, untracked)

    async def apply() -> None:
        await drop_stash(repo, commit)

    effects = [f"drop {label}: {entry.subject}", *changed_file_effects(changes, "lose its change to")]
    return await plan_change(repo, effects, apply, undo="refs", drops_stash=commit, basis=[commit])
