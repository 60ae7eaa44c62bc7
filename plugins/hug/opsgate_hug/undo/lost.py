"""What a repository still holds although no branch, tag, stash, index or work tree leads to it."""

from collections.abc import Iterable
from dataclasses import dataclass

from opsgate import Failed, NotFound, together
from opsgate_hug.git.keyed_ids import id_key, keyed_id
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.stashes import read_stashes
from opsgate_hug.git.worktrees import read_worktrees
from opsgate_hug.undo.file_contents import SNAPSHOT_EMAIL
from opsgate_hug.undo.snapshot_refs import is_snapshot_ref

SHORTEST_ID = 7


@dataclass(frozen=True)
class LostCommit:
    id: str
    parents: list[str]
    time: int
    subject: str

    @property
    def is_stash(self) -> bool:
        return len(self.parents) > 1 and self.subject.startswith(("WIP on ", "On "))


@dataclass(frozen=True)
class LostObjects:
    commits: dict[str, LostCommit]
    files: dict[str, str | None]
    """The blobs that no lost commit has, each with its path if a snapshot knows that. None of them is protected."""

    @property
    def tips(self) -> list[LostCommit]:
        parents = {parent for commit in self.commits.values() for parent in commit.parents}
        return [commit for commit in self.commits.values() if commit.id not in parents]

    def count_from(self, tip: str) -> int:
        seen, waiting = set(), [tip]
        while waiting:
            if (commit := waiting.pop()) in self.commits and commit not in seen:
                seen.add(commit)
                waiting += self.commits[commit].parents
        return len(seen)


async def find_lost(repo: Repo) -> LostObjects:
    """Snapshots and reflogs do not count as holding anything: whoever asks cannot see into them."""
    await repo.machine.read_ahead(repo.refs(), read_stashes(repo), read_worktrees(repo))
    heads = {target for name, target in (await repo.refs()).items() if not is_snapshot_ref(name)}
    heads |= {entry.commit for entry in await read_stashes(repo)}
    heads |= {tree.commit for tree in await read_worktrees(repo) if tree.commit}
    objects = await _unreachable(repo, sorted(heads))
    commits, snapshots = await _read_commits(repo, [name for name, kind in objects.items() if kind == "commit"])
    in_commits, in_snapshots = await together(_objects_of(repo, tips, heads) for tips in (commits, snapshots))
    files: dict[str, str | None] = {}
    for blob in (name for name, kind in objects.items() if kind == "blob" and name not in in_commits):
        folder, _, path = in_snapshots.get(blob, "").partition("/")
        if folder != "operation":
            files[blob] = path or None
    hidden = set(await repo.protected(filter(None, files.values())))
    return LostObjects(commits, {blob: path for blob, path in files.items() if path not in hidden})


async def find_lost_file(repo: Repo, name: str) -> str:
    """The blob that repo.lost shows under this id. Any other blob could be a protected file's."""
    key, files = await id_key(repo.context), (await find_lost(repo)).files
    found = [blob for blob in files if blob.startswith(name) or keyed_id(key, blob).startswith(name)]
    if len(found) != 1 or len(name) < SHORTEST_ID:
        raise NotFound(f"{name} is not the id of a lost file.", "repo.lost lists them. For a commit's, give `target`.")
    return found[0]


async def _unreachable(repo: Repo, heads: list[str]) -> dict[str, str]:
    """Each object's type. Damage elsewhere does not stop the search, and git's complaints could quote any file."""
    unchecked = ["-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false"]
    flags = ["--connectivity-only", "--unreachable", "--no-reflogs", "--cache", "--no-progress"]
    done = await repo.git.run(
        *unchecked, "fsck", *flags, *heads, ok=range(256), timeout=repo.context.limits.job_timeout
    )
    # With no heads at all, git lists only the dangling ones.
    rows = [line.split() for line in done.text.split("\n") if line.startswith(("unreachable ", "dangling "))]
    if done.exit_code and not rows:
        raise Failed("git fsck failed, so the repository may be damaged.", "The user can run it to see why.")
    if done.exit_code:
        repo.context.note("git fsck reported damage, so this list may be incomplete. The user can run it to see why.")
    return {name: kind for _, kind, name in rows}


async def _read_commits(repo: Repo, ids: list[str]) -> tuple[dict[str, LostCommit], list[str]]:
    """The user's commits, and the ids of the snapshots."""
    commits, snapshots = {}, []
    flags = ["--no-walk", "--stdin", "-z", "--format=%H%x00%P%x00%ct%x00%ce%x00%s"]
    fields = await repo.git.fields("log", *flags, stdin="".join(f"{name}\n" for name in ids).encode()) if ids else []
    for commit, parents, time, email, subject in zip(*(fields[column::5] for column in range(5)), strict=True):
        if email == SNAPSHOT_EMAIL:
            snapshots.append(commit)
        else:
            commits[commit] = LostCommit(commit, parents.split(), int(time or 0), subject)
    return commits, snapshots


async def _objects_of(repo: Repo, tips: Iterable[str], heads: Iterable[str]) -> dict[str, str]:
    """The path of each object that these commits have and the heads lack."""
    if not (wanted := list(tips)):
        return {}
    stdin = "".join(f"{line}\n" for line in (*wanted, *(f"^{head}" for head in heads))).encode()
    lines = await repo.git.lines("rev-list", "--objects", "--missing=allow-any", "--stdin", stdin=stdin)
    return {name: path for name, _, path in (line.partition(" ") for line in lines)}
