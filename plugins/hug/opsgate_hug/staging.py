"""Choosing changed files by the caller's paths, and staging them."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from opsgate import Failed, NotFound
from opsgate_hug.git.index import intend, read_flags, read_index, set_index
from opsgate_hug.git.names import folders_of, in_scope, literal, nul_list, some
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import Entry, Status, read_intended, read_status


@dataclass(frozen=True)
class Selection:
    status: Status
    entries: list[Entry]
    untracked: list[str]
    warnings: list[str]

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([*(entry.path for entry in self.entries), *self.untracked]))

    @property
    def unstaged(self) -> list[str]:
        """Those that staging would change."""
        return [*(entry.path for entry in self.entries if entry.unstaged != "."), *self.untracked]


async def select(repo: Repo, scope: Sequence[str], *, untracked: bool = True) -> Selection:
    """The changed files under these paths. A protected one is refused if it is named, and else left out."""
    status, within = await read_status(repo), set(scope)
    entries = [entry for entry in status.entries if in_scope(entry.path, within)]
    await need_known(
        repo, scope, (path.rstrip("/") for path in (*(entry.path for entry in entries), *status.untracked))
    )
    others = [path for path in status.untracked if untracked and in_scope(path, within)]
    allowed, warnings = await permitted(repo, scope, [*(entry.path for entry in entries), *others])
    return Selection(
        status, [e for e in entries if e.path in allowed], [path for path in others if path in allowed], warnings
    )


async def permitted(repo: Repo, scope: Sequence[str], paths: Sequence[str]) -> tuple[set[str], list[str]]:
    """The paths that a change may touch, and warnings about the rest."""
    await repo.refuse_protected(path for path in scope if path != ".")
    protected, nested = await repo.protected(paths), [path for path in paths if path.endswith("/")]
    warnings = [f"Protected, so left out: {some(protected)}"] * bool(protected)
    warnings += [f"Repositories of their own, so left out: {some(nested)}"] * bool(nested)
    return set(paths) - {*protected, *nested}, warnings


async def need_known(repo: Repo, scope: Sequence[str], changed: Iterable[str]) -> None:
    """A misspelt path must not pass for one with nothing to do."""
    if unknown := _unmatched(scope, changed):
        unknown = _unmatched(unknown, await read_flags(repo))
    if unknown:
        raise NotFound(
            f"Git knows no file at {some(unknown)}: it is missing, ignored or misspelt.",
            "Paths are never patterns. repo.status lists them.",
        )


def _unmatched(scope: Sequence[str], paths: Iterable[str]) -> list[str]:
    places = {".", *(place for path in paths for place in (path, *folders_of(path)))}
    return [path for path in scope if path not in places]


async def need_no_markers(repo: Repo, entries: Iterable[Entry]) -> None:
    if paths := literal(entry.path for entry in entries if entry.conflicted):
        flags = ["-l", "-z", "--no-textconv", "--extended-regexp", "-e", "^(<{7}|>{7}) "]
        if marked := await repo.git.fields("grep", *flags, "--", *paths, ok=(0, 1)):
            raise Failed(
                f"Conflict markers remain in {some(dict.fromkeys(marked))}.",
                "See w.conflicts, then call w.resolve with `side` or `content`.",
            )


async def stage_files(repo: Repo, paths: Collection[str]) -> None:
    if paths:
        # Removals go first and by force: git looks at no path behind a symlink that has replaced its folder.
        present = await repo.disk.look(paths)
        await set_index(repo, {path: [] for path in paths if path not in present})
        names = nul_list(path for path in paths if path in present)
        await repo.git.apply("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names)


@asynccontextmanager
async def staged(repo: Repo, selection: Selection) -> AsyncIterator[None]:
    """Stage the selection for the block, and put the index back if that fails."""
    before = await read_index(repo) if selection.unstaged else {}
    intended = await read_intended(repo, selection.entries)
    try:
        await stage_files(repo, selection.unstaged)
        yield
    except BaseException:
        # Staging a file may also have displaced a folder's entries, or the other way round.
        now = await read_index(repo) if selection.unstaged else {}
        changed = {path: before.get(path, []) for path in {*before, *now} if before.get(path) != now.get(path)}
        await set_index(repo, changed | dict.fromkeys(intended, ()))
        await intend(repo, intended)
        raise
