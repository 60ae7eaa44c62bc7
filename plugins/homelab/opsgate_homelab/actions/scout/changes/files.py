"""Changed files as rows, with floods folded."""

import posixpath
from collections.abc import Sequence

from opsgate import is_within
from opsgate_homelab.actions.scout.changes.file_search import ETC, ChangedFile
from opsgate_homelab.actions.scout.changes.packages import PackageRun
from opsgate_homelab.actions.scout.changes.results import HostChanges, bursts, grouped

MOST_IN_A_FOLDER = 3
MOST_IN_A_BURST = 8
BURST_SECONDS = 10
SAVE_SECONDS = 300
"""An editor removes its own files from a folder a while after it has saved."""


def add_files(changes: HostChanges, found: Sequence[ChangedFile], runs: Sequence[PackageRun]) -> None:
    """What a package manager did under /etc is counted in its run."""
    own = []
    for file in _without_explained_folders(found):
        run = next((run for run in runs if run.covers(file.at)), None) if is_within(file.path, ETC) else None
        if run:
            run.files += not file.is_folder
        else:
            own.append(file)
    rest = []
    for files in grouped(own, lambda file: file.start).values():
        for burst in bursts(files, lambda file: file.at, BURST_SECONDS):
            if len(set(map(_branch, burst))) > MOST_IN_A_BURST:
                _add_many(changes, burst)
            else:
                rest += burst
    for alike in grouped(rest, _branch).values():
        if len(alike) > MOST_IN_A_FOLDER:
            _add_many(changes, alike)
        else:
            for file in alike:
                changes.add(file.at, "file", file.path, _what(file))


def _without_explained_folders(found: Sequence[ChangedFile]) -> list[ChangedFile]:
    """A folder's time moves when an entry comes or goes. If none came, one went: no other trace of that is left."""
    newest_in = {posixpath.dirname(file.path): file.at for file in sorted(found, key=lambda file: file.at)}
    return [file for file in found if not file.is_folder or newest_in.get(file.path, 0) < file.at - SAVE_SECONDS]


def _branch(file: ChangedFile) -> str:
    """The entry of its top folder that it lies in, or is."""
    return posixpath.join(file.top, posixpath.relpath(file.path, file.top).partition("/")[0])


def _add_many(changes: HostChanges, files: Sequence[ChangedFile]) -> None:
    """Files that a person would edit lie near the top, and an edit is often what came last."""
    folder = posixpath.commonpath([file.path for file in files])
    ranked = sorted(files, key=lambda file: (file.is_folder, file.path.count("/"), -file.at, file.path))
    names = [posixpath.relpath(file.path, folder) for file in ranked]
    changes.add(max(file.at for file in files), "file", folder, f"{len(files)} entries changed", names)


def _what(file: ChangedFile) -> str:
    if not file.was_written:
        return "moved or copied here, or its owner or mode changed"
    return "a new folder, or an entry was removed, perhaps a temporary one" if file.is_folder else "written"
