"""Taking one change out of a lock that has been written again since. uv makes the result, so it is always sound."""

import re

from opsgate import Failed
from opsgate_uv.changes.files import Files
from opsgate_uv.changes.rehearsal import rehearse
from opsgate_uv.process import NeedsBuild, ResolutionConflict
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.manifests import LockFile

_PACKAGE_START = re.compile(rb'^(?=\[\[package\]\]\s+name = "([^"]+)")', re.MULTILINE)

# uv trusts a lock whose requirements still match. Asked to upgrade anything, even a package that is not there, it
# resolves again, and takes the lock's versions only as preferences.
_RESOLVE_AGAIN = "--upgrade-package=opsgate-no-such-package"


async def revert_lock(
    project: Project, files: Files, before: bytes | None, written: bytes | None, *, must_go_back: bool
) -> bytes | None:
    """The lock for the manifests in `files`: the one there, with the versions that the change replaced.

    None if that cannot be had, or not without moving a package that was locked since. With `must_go_back`, also None
    if later work needs one of the change's versions.
    """
    now = files[project.lock_path] or b""
    old, ours, theirs = (LockFile(data).labels() for data in (before, written, now))
    members = LockFile(now).members
    replaced = {name for name in old.keys() - members if old[name] != ours.get(name) == theirs.get(name)}
    seed = {**files, project.lock_path: _with_entries(now, before or b"", replaced)}
    try:
        rehearsal = await rehearse(project, seed, [["lock", *project.script_flags, _RESOLVE_AGAIN]], None)
    except Failed as error:
        is_final = isinstance(error, NeedsBuild) or isinstance(error.result, ResolutionConflict)
        if is_final or "Failed to parse" in error.message:
            return None
        raise
    lock = rehearsal.files[project.lock_path]
    for name, label in LockFile(lock).labels().items():
        moved_since = name in theirs and theirs[name] != ours.get(name)
        if name in members or label == old.get(name) == ours.get(name, label):
            continue
        if moved_since and label != theirs[name]:
            return None
        if must_go_back and name in old and ours.get(name, old[name]) != old[name] != label:
            return None
    return lock


def _with_entries(lock: bytes, source: bytes, names: set[str]) -> bytes:
    """The lock, with these packages as `source` has them. What they depend on comes too, or uv could not read it."""
    head, entries = _split(lock)
    for name, entry in _split(source)[1].items():
        if name in names or name not in entries:
            entries[name] = entry
    return b"\n\n".join(part.rstrip() for part in (head, *entries.values())) + b"\n"


def _split(lock: bytes) -> tuple[bytes, dict[str, bytes]]:
    head, *parts = _PACKAGE_START.split(lock)
    entries: dict[str, bytes] = {}
    for name, entry in zip(map(bytes.decode, parts[0::2]), parts[1::2], strict=True):
        entries[name] = entries.get(name, b"") + entry
    return head, entries
