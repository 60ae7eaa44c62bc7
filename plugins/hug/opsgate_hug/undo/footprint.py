"""What writing some paths would really overwrite."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field

from opsgate import Failed
from opsgate_hug.git.index import read_flags
from opsgate_hug.git.names import in_scope, some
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


async def footprint(repo: Repo, writes: Collection[str]) -> Footprint:
    if not writes:
        return Footprint()
    status, flags, found = await read_status(repo), await read_flags(repo), await repo.disk.look(writes)
    paths = {*writes, *(path for path, seen in found.items() if not seen.is_folder)}
    if folders := {path for path in writes if path in found and found[path].is_folder}:
        others = [path for path in await repo.git.fields("ls-files", "--others", "-z") if in_scope(path, folders)]
        if nested := [path for path in others if path.endswith("/") and path[:-1] not in folders]:
            raise Failed(f"Another repository is in the way: {some(nested)}", "The user must move it first.")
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
