"""What writing some paths would really overwrite."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from opsgate import Failed
from opsgate_hug.git.index import read_flags
from opsgate_hug.git.names import encode, in_scope, some
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.undo.state import describe_files, unedited


@dataclass(frozen=True)
class Footprint:
    paths: list[str] = field(default_factory=list)
    """The paths themselves, files where they need a folder, and the contents of folders where they need a file."""
    untracked: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    digest: str = ""

    def warnings(self) -> list[str]:
        return [f"Not recoverable, too large to save or unreadable: {some(self.unsaved, 50)}"] * bool(self.unsaved)


async def footprint(repo: Repo, writes: Collection[str], sources: Sequence[str] = ()) -> Footprint:
    """`sources` are the commits or ranges that the writes come from. Without any, every write is taken for a file."""
    if not writes:
        return Footprint()
    status, flags, found = await read_status(repo), await read_flags(repo), await repo.disk.look(writes)
    paths = {*writes, *(path for path, seen in found.items() if not seen.is_folder)}
    if folders := {path for path in writes if path in found and found[path].is_folder}:
        others = [path for path in await repo.git.fields("ls-files", "--others", "-z") if in_scope(path, folders)]
        inside = {path for path in flags if in_scope(path, folders)}
        marks = await repo.disk.look([f"{path}/.git" for path in folders | inside])
        nested = {path.removesuffix("/.git") for path in marks if path.endswith("/.git")}
        nested |= {path[:-1] for path in others if path.endswith("/")}
        # To make room for a file, git deletes a whole repository without a word. For a submodule it leaves it alone.
        if nested := {path for path in nested if await _gives_way(repo, path, folders, sources)}:
            raise Failed(f"Another repository is in the way: {some(sorted(nested))}", "The user must move it first.")
        paths |= {path for path in (*others, *flags) if not path.endswith("/") and in_scope(path, folders)}
    await repo.refuse_protected(sorted(paths))
    files, unsaved = await describe_files(repo, sorted(paths), unedited(status, flags))
    strangers = sorted(path for path in paths if (files.get(path) or path in unsaved) and path not in flags)
    untracked = set(status.untracked)
    staged = [(entry.path, entry.index) for entry in status.entries if entry.path in paths]
    return Footprint(
        sorted(paths),
        [path for path in strangers if path in untracked],
        [path for path in strangers if path not in untracked],
        list(unsaved),
        hashlib.sha256(ascii((files, unsaved, staged)).encode()).hexdigest(),
    )


async def _gives_way(repo: Repo, nested: str, folders: Collection[str], sources: Sequence[str]) -> bool:
    """Whether one of these folders is or holds the nested repository, and may become a file."""
    places = [folder for folder in folders if in_scope(nested, [folder])]
    if not sources or "\n" in nested:
        return True
    commits = await repo.git.lines("rev-list", "--no-walk", "--boundary", *sources, "--")
    names = "".join(f"{commit.removeprefix('-')}:{place}\n" for commit in commits for place in places)
    return "blob" in await repo.git.lines("cat-file", "--batch-check=%(objecttype)", stdin=encode(names))
