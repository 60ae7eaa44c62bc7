"""The index and the work tree, as git's plumbing describes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opsgate import Failed
from opsgate_hug.git.names import literal, nul_list, some
from opsgate_hug.git.repo import Repo

SUBMODULE = "160000"
_NO_MODE = "000000"


class Blob(NamedTuple):
    """A version of a file. Stages 1, 2 and 3 are a conflict's base, ours and theirs."""

    mode: str
    id: str
    stage: int = 0


@dataclass(frozen=True)
class Entry:
    """A tracked file that differs somewhere. `staged` and `unstaged` are git's letters, with "." for no change."""

    path: str
    staged: str
    unstaged: str
    head: list[Blob]
    """Empty where HEAD has no such file. For a conflict, our side."""
    index: list[Blob]
    is_submodule: bool
    conflicted: bool = False
    old_path: str | None = None

    @property
    def is_intended(self) -> bool:
        """Whether it was added with `git add -N`, which stages no content."""
        return self.staged + self.unstaged == ".A"


@dataclass
class Status:
    branch: str | None = None
    commit: str | None = None
    upstream: str | None = None
    ahead: int | None = None
    behind: int | None = None
    entries: list[Entry] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    """A repository inside this one is listed as its folder, with a slash at the end."""

    @property
    def conflicts(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.conflicted]

    @property
    def staged(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.staged != "."]

    def need_no_conflicts(self) -> None:
        if paths := [entry.path for entry in self.conflicts]:
            raise Failed(f"Conflicts remain in {some(paths)}.", "See w.conflicts, and settle each with w.resolve.")


async def read_status(repo: Repo, *, renames: bool = False) -> Status:
    repo.need_work_tree()
    # To see whether a submodule is dirty, git would run inside it, under a config that nobody has disarmed.
    flags = ["--porcelain=v2", "-z", "--branch", "--untracked-files=all", "--ignore-submodules=dirty"]
    return parse_status(await repo.git.fields("status", *flags, "--renames" if renames else "--no-renames"))


def parse_status(records: Iterable[str]) -> Status:
    status = Status()
    remaining = iter(records)
    for record in remaining:
        kind, rest = record[0], record[2:]
        if kind == "#":
            _read_header(status, *rest.split(" ", 1))
        elif kind == "?":
            status.untracked.append(rest)
        elif kind == "u":
            letters, sub, *columns, path = rest.split(" ", 9)
            sides = [Blob(columns[n], columns[n + 4], n + 1) for n in range(3) if columns[n] != _NO_MODE]
            ours = [Blob(side.mode, side.id) for side in sides if side.stage == 2]
            status.entries.append(Entry(path, letters[0], letters[1], ours, sides, sub[0] == "S", conflicted=True))
        else:
            letters, sub, *columns, path = rest.split(" ", 7 if kind == "1" else 8)
            head, index = ([Blob(columns[n], columns[n + 3])] if columns[n] != _NO_MODE else [] for n in range(2))
            old_path = next(remaining) if kind == "2" else None
            status.entries.append(Entry(path, letters[0], letters[1], head, index, sub[0] == "S", old_path=old_path))
    return status


def _read_header(status: Status, name: str, value: str) -> None:
    if name == "branch.oid" and value != "(initial)":
        status.commit = value
    elif name == "branch.head" and value != "(detached)":
        status.branch = value
    elif name == "branch.upstream":
        status.upstream = value
    elif name == "branch.ab":
        status.ahead, status.behind = (abs(int(count)) for count in value.split())


async def read_flags(repo: Repo) -> dict[str, str]:
    """Every tracked path with its letter: S for skip-worktree, and lower case for assume-unchanged."""
    return {record[2:]: record[0] for record in await repo.git.fields("ls-files", "-v", "-z")}


async def read_index(repo: Repo) -> dict[str, list[Blob]]:
    index: dict[str, list[Blob]] = {}
    for record in await repo.git.fields("ls-files", "--stage", "-z"):
        columns, _, path = record.partition("\t")
        mode, blob, stage = columns.split()
        index.setdefault(path, []).append(Blob(mode, blob, int(stage)))
    return index


async def read_tree(repo: Repo, commit: str | None) -> dict[str, list[Blob]]:
    """A commit's files, in the shape of an index."""
    records = await repo.git.fields("ls-tree", "-r", "-z", commit or repo.empty_tree)
    rows = (record.partition("\t") for record in records)
    return {path: [Blob(columns[:6], columns.rpartition(" ")[2])] for columns, _, path in rows}


async def set_index(repo: Repo, entries: Mapping[str, Sequence[Blob]]) -> None:
    """Give each path exactly these versions. None at all takes it out of the index."""
    removals = (f"0 {'0' * len(repo.empty_tree)}\t{path}" for path in entries)
    additions = (f"{blob.mode} {blob.id} {blob.stage}\t{path}" for path, blobs in entries.items() for blob in blobs)
    if entries:
        await repo.git.apply("update-index", "-z", "--index-info", stdin=nul_list([*removals, *additions]))


async def intend(repo: Repo, paths: Iterable[str]) -> None:
    if names := nul_list(literal(paths)):
        flags = ["--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"]
        await repo.git.apply("add", *flags, stdin=names)


async def check_out(repo: Repo, paths: Iterable[str]) -> None:
    """Make these files equal to the index."""
    if names := nul_list(paths):
        await repo.git.apply("checkout-index", "--force", "--index", "-z", "--stdin", stdin=names)


async def refresh_index(repo: Repo) -> None:
    """Reads never do this, and without it git takes a file that was only touched for an edited one."""
    await repo.git.apply("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
