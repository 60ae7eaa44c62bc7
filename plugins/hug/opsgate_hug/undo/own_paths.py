"""Telling the paths that a change altered from those that someone else did while it ran."""

from dataclasses import dataclass, field

from opsgate_hug.undo.state import Scope, WorkState
from opsgate_hug.undo.versions import Checkout, Unmerged, Unsaved, differing, same


@dataclass(frozen=True)
class OwnPaths:
    committed: set[str] = field(default_factory=set)
    """Those that it changed in HEAD."""
    entries: set[str] = field(default_factory=set)
    """Those that it changed in the index."""
    files: set[str] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)
    """The files that changed meanwhile, by a hook or by someone else."""


def find_own_paths(scope: Scope | None, before: Checkout, after: Checkout) -> OwnPaths:
    committed = differing(before.tree, after.tree)
    entries = differing(before.index, after.index) | {path for path in before.seen if reflagged(before, after, path)}
    # An untracked file that only `after` lists may have been there before, and ignored.
    candidates = before.seen | entries | (after.seen & before.index.keys())
    files = {path for path in candidates if not same(before.file(path), after.file(path))}
    if scope is None:
        return OwnPaths(committed, entries, files)
    if not scope.may_move("HEAD"):
        committed = set()
    # A pull, or a merge into a renamed folder, also writes files that no plan could list.
    stopped = after.work.operation != before.work.operation or any(
        isinstance(after.entry(path), Unmerged) for path in entries
    )
    if not stopped:
        entries &= {*scope.writes, *scope.stages, *committed}
    checked_out = {
        path
        for path in entries
        if (stopped or same(after.file(path), after.entry(path))) and not isinstance(before.file(path), Unsaved)
    }
    own_files = files & {*scope.writes, *checked_out}
    return OwnPaths(committed, entries, own_files, foreign=files - own_files - entries)


def forget_edits_meanwhile(scope: Scope, before: WorkState, after: WorkState) -> None:
    """A change that moves HEAD leaves what it writes equal to the index. So an edit on top of that is later work."""
    if scope.is_undo or not scope.may_move("HEAD"):
        return
    writes = set(scope.writes)
    for path in (after.edited & after.files.keys()) - set(scope.carries):
        if (path in writes and after.files[path] != before.files.get(path)) or (
            scope.fetches and path not in before.files
        ):
            del after.files[path]


def reflagged(before: Checkout, after: Checkout, path: str) -> bool:
    """In a sparse checkout, a state has the flags of only the files that were looked at."""
    return path in before.seen and before.flag(path) != after.flag(path)
