"""Refs under refs/opsgate/, which keep a snapshot's objects from `git gc` until it is too old to use."""

import secrets
import time
from collections.abc import Sequence

from opsgate import NotFound
from opsgate_hug.git.index import Blob
from opsgate_hug.git.repo import TAGS, Repo
from opsgate_hug.undo.file_contents import keep_at_ref
from opsgate_hug.undo.state import RepoState

PREFIX = "refs/opsgate/"
LONGEST_PAUSE = 0.25
MOST_EXPIRED_AT_ONCE = 1000


async def store_snapshot(repo: Repo, state: RepoState, stashes: Sequence[str]) -> str:
    """Make a commit from which the state's objects and these stashes are reachable, and return its new ref."""
    blobs: dict[str, Blob] = {}
    commits = [target for name, target in state.refs.items() if not name.startswith(TAGS)]
    commits += stashes
    if work := state.work:
        blobs |= {f"files/{path}": file.blob for path, file in work.files.items() if file}
        protected = set(await repo.protected(work.staged))
        for path, sides in work.staged.items():
            # A path may be protected only because of its folder. The suffix keeps it protected in this tree.
            suffix = ".key" if path in protected else ""
            blobs |= {f"index{blob.stage}/{path}{suffix}": blob for blob in sides}
        blobs |= {f"operation/{path}": file.blob for path, file in work.operation.items()}
        commits += [work.commit, *[await repo.find(name) for name in work.operation if name.endswith("_HEAD")]]
    ref = f"{PREFIX}{int(time.time())}-{secrets.token_hex(4)}"
    # An annotated tag is an object that cannot be reached from a commit, so each tag gets a ref of its own.
    tags = [target for name, target in state.refs.items() if target and name.startswith(TAGS)]
    steps = [f"update {ref}-tag{n} {target}" for n, target in enumerate(tags)]
    steps += [f"delete {name}" for name in (await expired_snapshots(repo))[:MOST_EXPIRED_AT_ONCE]]
    await keep_at_ref(repo, ref, blobs, filter(None, dict.fromkeys(commits)), steps)
    return ref


async def require_snapshot_ref(repo: Repo, ref: str) -> None:
    if not await repo.refs(ref):
        raise NotFound(f"The snapshot {ref} is gone from {repo.root}.", "repo.reflog may still show the old commits.")


async def expired_snapshots(repo: Repo) -> list[str]:
    """The snapshots older than `limits.undo_days`.

    A clock that has jumped ahead looks like a long pause. So no pause counts for more than a small part of that limit.
    """
    limit = repo.context.limits.undo_days * 86400
    stamps = {name: name.removeprefix(PREFIX).partition("-")[0] for name in await repo.refs(PREFIX)}
    made = sorted(((int(stamp) + 1, name) for name, stamp in stamps.items() if stamp.isdecimal()), reverse=True)
    expired, age, newer = [], 0.0, time.time()
    for seconds, name in made:
        if seconds < newer:
            age += min(newer - seconds, limit * LONGEST_PAUSE)
            newer = seconds
        if age > limit:
            expired.append(name)
    return expired


def is_snapshot_ref(name: str) -> bool:
    return name.startswith(PREFIX)
