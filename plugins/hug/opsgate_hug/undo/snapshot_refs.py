"""The refs that keep a snapshot's objects from `git gc` until it is too old to use.

They lie directly in refs/, as the stash does, because `git push --mirror` sends only what is in a folder there.
"""

import secrets
import time
from collections.abc import Iterable, Sequence

from opsgate import NotFound
from opsgate_hug.git.index import Blob
from opsgate_hug.git.repo import TAGS, Repo
from opsgate_hug.undo.file_contents import keep_at_ref
from opsgate_hug.undo.state import RepoState

PREFIX = "refs/opsgate-"
OLD_PREFIX = "refs/opsgate/"
"""Where format 1 kept them. Undo records still name those, and each new snapshot moves them."""
LONGEST_PAUSE = 0.25
MOST_STEPS_AT_ONCE = 500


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
    steps += (await tidying_steps(repo))[:MOST_STEPS_AT_ONCE]
    await keep_at_ref(repo, ref, blobs, filter(None, dict.fromkeys(commits)), steps)
    return ref


async def has_snapshot_ref(repo: Repo, ref: str) -> bool:
    return bool(await repo.refs(ref, _moved(ref)))


async def require_snapshot_ref(repo: Repo, ref: str) -> None:
    if not await has_snapshot_ref(repo, ref):
        raise NotFound(f"The snapshot {ref} is gone from {repo.root}.", "repo.lost may still show the old commits.")


def is_snapshot_ref(name: str) -> bool:
    return name.startswith((PREFIX, OLD_PREFIX))


async def tidying_steps(repo: Repo) -> list[str]:
    """For `git update-ref`: delete the snapshots that have expired, and move the others out of the old folder."""
    refs = await repo.refs(f"{PREFIX}*", OLD_PREFIX)
    expired = _expired(refs, repo.context.limits.undo_days * 86400)
    old = [name for name in refs.keys() - expired if name.startswith(OLD_PREFIX) and _moved(name) not in refs]
    return [
        *(f"delete {name}" for name in expired),
        *(f"update {_moved(name)} {refs[name]}\ndelete {name}" for name in old),
    ]


def _moved(name: str) -> str:
    return name.replace(OLD_PREFIX, PREFIX, 1)


def _expired(names: Iterable[str], limit: float) -> list[str]:
    """A clock that has jumped ahead looks like a long pause. So no pause counts for more than a part of the limit."""
    stamps = {name: _moved(name).removeprefix(PREFIX).partition("-")[0] for name in names}
    made = sorted(((int(stamp) + 1, name) for name, stamp in stamps.items() if stamp.isdecimal()), reverse=True)
    expired, age, newer = [], 0.0, time.time()
    for seconds, name in made:
        if seconds < newer:
            age += min(newer - seconds, limit * LONGEST_PAUSE)
            newer = seconds
        if age > limit:
            expired.append(name)
    return expired
