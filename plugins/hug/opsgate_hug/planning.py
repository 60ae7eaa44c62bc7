"""What every change in a repository has in common."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Literal

from opsgate import Plan, Result
from opsgate_hug.git.diffs import CHANGES
from opsgate_hug.git.names import shown
from opsgate_hug.git.repo import Repo
from opsgate_hug.undo.footprint import footprint
from opsgate_hug.undo.snapshot import Snapshot, listed, need_unlocked
from opsgate_hug.undo.state import describe_files

Apply = Callable[[], Awaitable[Result | None]]


async def plan(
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
    """A plan that also says what it would overwrite unasked, and what no snapshot could bring back.

    `writes` are the files that it may write or delete, and `removes` the untracked ones that it means to delete.
    An approval is bound to the content of those, and of `reads`, and a snapshot saves them all.
    `sources` are the commits or ranges that the writes come from, which tell a file from a submodule.
    `refs` are those that it moves, beside the current branch. An undo of "refs" leaves files and index alone.
    """
    warnings = list(map(shown, warnings))
    if not effects:
        return Plan(warnings=warnings)
    need_unlocked(repo)
    touched = await footprint(repo, {*writes, *removes}, sources)
    meant = set(removes)
    ignored = [path for path in touched.ignored if path not in meant]
    untracked = [path for path in touched.untracked if path not in meant]
    effects = [*effects, *listed("overwrite ignored file", ignored)]
    if repo.context.effect == "destroy":  # elsewhere git itself stops at an untracked file
        effects += listed("overwrite untracked file", untracked)
    if (destroys or ignored or repo.context.effect == "destroy") and not any(repo.root in line for line in effects):
        effects[0] += f" (in {repo.root})"
    undo = "work" if ignored else undo
    contents = await describe_files(repo, reads, ())
    return Plan(
        list(map(shown, effects)),
        apply,
        undo=partial(Snapshot.take, repo, refs, {*touched.paths, *reads} if undo == "work" else None) if undo else None,
        destroys=destroys or bool(ignored),
        basis=[shown(repo.root), ascii([await repo.branch(), await repo.head(), *basis, contents]), touched.digest],
        locks=[shown(repo.lock)],
        warnings=[*warnings, *touched.warnings()],
    )


def file_lines(changes: Mapping[str, str], lead: str = "file") -> list[str]:
    """A plan's lines for files that have git's letters."""
    return listed(lead, (f"{path} ({CHANGES[letter]})" for path, letter in changes.items()))
