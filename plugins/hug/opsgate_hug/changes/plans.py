"""Building the `Plan` of a change to a repository, with its snapshot, its lock and its warnings."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Literal

from opsgate import Plan, Result
from opsgate_hug.git.diffs import CHANGES
from opsgate_hug.git.filenames import printable
from opsgate_hug.git.repo import Repo
from opsgate_hug.undo.affected_files import find_affected_files
from opsgate_hug.undo.snapshot import RepoSnapshot, file_effects, require_no_index_lock
from opsgate_hug.undo.state import describe_files

Apply = Callable[[], Awaitable[Result | None]]


async def plan_change(
    repo: Repo,
    effects: Sequence[str],
    apply: Apply,
    *,
    undo: Literal["work", "refs"] | None = "work",
    writes: Collection[str] = (),
    sources: Sequence[str] = (),
    removes: Collection[str] = (),
    reads: Collection[str] = (),
    refs: Collection[str] = (),
    basis: Sequence[str | None] = (),
    warnings: Sequence[str] = (),
    destroys: bool = False,
) -> Plan:
    """A plan with these effects, plus the ignored files that it would overwrite and those that no snapshot can save.

    `undo`: "work" saves HEAD, the index and the files. "refs" saves only refs. None saves nothing.
    `writes`: the files that the change may write or delete.
    `sources`: the commits or ranges that those writes come from. They show whether a path is a file or a submodule.
    `removes`: the untracked files that it is meant to delete.
    `reads`: other files whose content it depends on.
    `refs`: the refs that it moves, other than the current branch.

    An approval is bound to the content of `writes`, `removes` and `reads`, and the snapshot saves them all.
    """
    warnings = list(map(printable, warnings))
    if not effects:
        return Plan(warnings=warnings)
    require_no_index_lock(repo)
    affected = await find_affected_files(repo, {*writes, *removes}, sources)
    meant_to_delete = set(removes)
    ignored = [path for path in affected.ignored if path not in meant_to_delete]
    untracked = [path for path in affected.untracked if path not in meant_to_delete]
    effects = [*effects, *file_effects("overwrite ignored file", ignored)]
    if repo.context.effect == "destroy":  # in other actions, git itself refuses to overwrite an untracked file
        effects += file_effects("overwrite untracked file", untracked)
    if (destroys or ignored or repo.context.effect == "destroy") and not any(repo.root in line for line in effects):
        effects[0] += f" (in {repo.root})"
    take_snapshot = None
    if undo == "work" or ignored:
        take_snapshot = partial(RepoSnapshot.take, repo, refs, {*affected.paths, *reads})
    elif undo == "refs":
        take_snapshot = partial(RepoSnapshot.take, repo, refs, None)
    contents = await describe_files(repo, reads, ())
    return Plan(
        list(map(printable, effects)),
        apply,
        undo=take_snapshot,
        destroys=destroys or bool(ignored),
        basis=[
            printable(repo.root),
            ascii([await repo.branch(), await repo.head(), *basis, contents]),
            affected.digest,
        ],
        locks=[printable(repo.lock)],
        warnings=[*warnings, *affected.warnings()],
    )


def changed_file_effects(changes: Mapping[str, str], lead: str = "file") -> list[str]:
    """A plan's lines for changed files. `changes` maps each path to its letter in `git diff --name-status`."""
    return file_effects(lead, (f"{path} ({CHANGES[letter]})" for path, letter in changes.items()))
