"""What a path holds in a commit, in the index or on disk, and merging three such versions."""

import asyncio
import hashlib
import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from opsgate import OpsError, merge_text
from opsgate_hug.git.filenames import folders_of
from opsgate_hug.git.index import SUBMODULE, Blob, read_tree
from opsgate_hug.git.repo import Repo
from opsgate_hug.undo.file_contents import File
from opsgate_hug.undo.state import WorkState

MERGED_BYTES = 4 * 2**20

T = TypeVar("T")


@dataclass(frozen=True)
class Unmerged:
    sides: tuple[Blob, ...]


@dataclass(frozen=True)
class Intended:
    """An entry that `git add -N` made."""

    mode: str


@dataclass(frozen=True)
class Unsaved:
    stamp: str


Version = File | Blob | Unmerged | Intended | Unsaved | None
"""A `File` is exact bytes. On disk, a `Blob` is what git checks out for it, after line ends and filters."""


class Overlap(Exception):
    """Both sides changed the same thing."""


def same(one: Version, other: Version) -> bool:
    if isinstance(one, File) and isinstance(other, Blob):
        return one.blob == other
    if isinstance(one, Blob) and isinstance(other, File):
        return one == other.blob
    return one == other


def differing(one: Mapping[str, Version], other: Mapping[str, Version]) -> set[str]:
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def displaced(added: Collection[str], present: Iterable[str]) -> list[str]:
    """The present paths that are files where an added one needs a folder, or lie in a folder where it needs a file."""
    files, folders = set(added), {folder for path in added for folder in folders_of(path)}
    return [path for path in present if path in folders or not files.isdisjoint(folders_of(path))] if added else []


class Checkout:
    """A `WorkState` with its commit's files filled in, so that it answers for any path."""

    def __init__(self, work: WorkState, tree: Mapping[str, Version]) -> None:
        self.work = work
        self.tree = tree
        self.seen = {*work.files, *work.unsaved}
        """The paths that were looked at on disk. Any other equals the index, or is ignored."""
        self.index = dict(tree)
        for path, blobs in work.staged.items():
            self.index[path] = Unmerged(tuple(blobs)) if blobs and blobs[0].stage else next(iter(blobs), None)
        self.index |= {path: Intended(mode) for path, mode in work.intended.items()}

    def entry(self, path: str) -> Version:
        return self.index.get(path)

    def file(self, path: str) -> Version:
        if path in self.work.unsaved:
            return Unsaved(self.work.unsaved[path])
        return self.work.files[path] if path in self.work.files else as_file(self.entry(path))

    def flag(self, path: str) -> str:
        return self.work.flags.get(path, "H")


def as_file(entry: Version) -> Version:
    """What git checks out for an entry. A submodule is a folder, and so no file."""
    return entry if isinstance(entry, Blob) and entry.mode != SUBMODULE else None


class Merger:
    """Three-way merges that write nothing, as a plan must not. What they make stays here until `store`."""

    def __init__(self, repo: Repo) -> None:
        self._repo = repo
        self._trees: dict[str | None, dict[str, Version]] = {}
        self._made: dict[str, bytes] = {}

    async def tree(self, commit: str | None) -> dict[str, Version]:
        if commit not in self._trees:
            self._trees[commit] = {path: blob for path, [blob] in (await read_tree(self._repo, commit)).items()}
        return self._trees[commit]

    async def checkout(self, work: WorkState) -> Checkout:
        return Checkout(work, await self.tree(work.commit))

    async def merge(self, path: str, base: Version, ours: Version, theirs: Version) -> Version:
        """`ours`, with what differs from `base` to `theirs`. Raises `Overlap` if it cannot have both."""
        if same(base, ours):
            return theirs
        if same(base, theirs) or same(ours, theirs):
            return ours
        sides = [side for side in (base, ours, theirs) if isinstance(side, File | Blob) and stat.S_ISREG(_mode(side))]
        if len(sides) < 3:
            raise Overlap
        mode = _changed_one(*map(_mode, sides))
        try:
            content = _changed_one(*(side.id for side in sides))
            is_exact = any(isinstance(side, File) and side.id == content for side in sides)
        except Overlap:
            content = await self._merge_lines(path, [side.id for side in sides])
            is_exact = any(isinstance(side, File) for side in sides)
        return File(mode, content) if is_exact else File(mode, content).blob

    async def carry(
        self, path: str, version: Version, old: Mapping[str, Version], new: Mapping[str, Version], *, on_disk: bool
    ) -> Version:
        """An index entry or a file, with its uncommitted changes taken from one commit's tree to another's."""
        base, ours = (as_file(tree.get(path)) if on_disk else tree.get(path) for tree in (old, new))
        return version if base == ours else await self.merge(path, base, ours, version)

    async def store(self) -> None:
        for content in self._made.values():
            await self._repo.git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=content)

    async def _merge_lines(self, path: str, ids: list[str]) -> str:
        merged = await asyncio.to_thread(merge_text, *[await self._read(path, blob) for blob in ids])
        if merged is None:
            raise Overlap
        self._made[self._id(merged)] = merged
        return self._id(merged)

    async def _read(self, path: str, blob: str) -> bytes:
        """From git, or else from the file. A version that is too large, or in neither, cannot be merged."""
        if blob in self._made:
            return self._made[blob]
        repo = self._repo
        done = await repo.git.run("cat-file", "blob", blob, ok=(0, 128), max_bytes=MERGED_BYTES)
        content = done.stdout
        if done.exit_code:
            try:
                content = await repo.machine.read_file(f"{repo.root}/{path}", max_bytes=MERGED_BYTES) or b""
            except OpsError as error:
                raise Overlap from error
        if self._id(content) != blob:
            raise Overlap
        return content

    def _id(self, content: bytes) -> str:
        return hashlib.new(self._repo.layout.object_format, b"blob %d\0%b" % (len(content), content)).hexdigest()


def _mode(version: File | Blob) -> int:
    return version.mode if isinstance(version, File) else int(version.mode, 8)


def _changed_one(base: T, ours: T, theirs: T) -> T:
    if base == ours:
        return theirs
    if theirs in (base, ours):
        return ours
    raise Overlap
