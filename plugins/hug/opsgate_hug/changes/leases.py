"""Replacing or deleting a remote's ref only while it is at a commit that the plan showed.

Git keeps no copy of a remote's tags. So a plan goes by where the tag is here, and where it has been.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from opsgate import Failed, together
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.filenames import decode, printable
from opsgate_hug.git.remotes import ChosenRemote
from opsgate_hug.git.repo import Repo
from opsgate_hug.undo.snapshot import RepoSnapshot

EARLIER_PLACES = 5


@dataclass(frozen=True)
class RemoteRef:
    target: str
    """What git's own lease takes. For an annotated tag, that is the tag and not its commit."""
    commit: str


async def earlier_commits(repo: Repo, tag_ref: str) -> list[str]:
    """Where a tag was before the changes that moved or deleted it, and that can still be undone. Newest first."""
    snapshots = await asyncio.to_thread(repo.context.undos, RepoSnapshot, repo.machine.name)
    targets = (snapshot.state.refs.get(tag_ref) for snapshot in reversed(snapshots) if snapshot.root == repo.root)
    latest = list(dict.fromkeys(filter(None, targets)))[:EARLIER_PLACES]
    return list(dict.fromkeys(filter(None, await together(map(repo.find, latest)))))


def any_of(commits: Collection[str]) -> str:
    return " or ".join(commit[:SHORT] for commit in commits)


async def look_up(repo: Repo, remote: ChosenRemote, ref: str) -> RemoteRef | None:
    """In `apply`: ask the remote where its ref is."""
    listed = await repo.git.apply("ls-remote", "--", remote.address, ref, f"{ref}^{{}}")
    targets = {name: target for target, _, name in (line.partition("\t") for line in decode(listed.stdout).split("\n"))}
    return RemoteRef(targets[ref], targets.get(f"{ref}^{{}}", targets[ref])) if ref in targets else None


async def require_at(
    repo: Repo,
    remote: ChosenRemote,
    ref: str,
    commits: Collection[str],
    *,
    pushed: str = "",
    repeat_with: str = "lease",
) -> RemoteRef | None:
    """In `apply`: the remote's ref, if it has one. It must be at one of these commits, or be `pushed` already."""
    found = await look_up(repo, remote, ref)
    if found is None or found.commit in commits or found.target == pushed:
        return found
    if not await repo.find(found.commit):  # so that the next plan can show it. No ref here changes.
        options = ["--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--refmap="]
        await repo.git.apply("fetch", *options, "--", remote.address, ref)
    there = found.commit[:SHORT]
    expected = f", not at {any_of(commits)}" if commits else ""
    raise Failed(
        printable(f"On {remote.name}, {ref.split('/', 2)[2]} is at {there}{expected}. It was left as it is."),
        f"Look at that commit with repo.show. If it may go, repeat the call with {repeat_with}={there}.",
    )
