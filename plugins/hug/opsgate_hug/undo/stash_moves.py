"""Taking back what a change did to the list of stashes."""

from dataclasses import dataclass, field

from opsgate_hug.git.repo import Repo
from opsgate_hug.git.stashes import STASH, drop_stash, read_stashes
from opsgate_hug.undo.state import RepoState


@dataclass(frozen=True)
class StashMoves:
    """Each maps a stash's commit to its subject."""

    drops: dict[str, str] = field(default_factory=dict)
    returns: dict[str, str] = field(default_factory=dict)

    @property
    def effects(self) -> list[str]:
        lines = [f"drop the stash {subject}" for subject in self.drops.values()]
        return lines + [f"bring back, as the newest, the stash {subject}" for subject in self.returns.values()]

    async def apply(self, repo: Repo) -> None:
        for commit in self.drops:
            await drop_stash(repo, commit)
        if self.returns and not await read_stashes(repo):
            # A drop that was cut short leaves the ref with no list. Git would then see nothing new to store.
            await repo.git.apply("update-ref", "-d", STASH)
        for commit, subject in self.returns.items():
            await repo.git.apply("stash", "store", "--quiet", f"--message={subject}", commit)


def plan_stash_moves(before: RepoState, after: RepoState, now: RepoState, *, may_drop: bool) -> StashMoves:
    old, left, present = before.stashes, after.stashes, now.stashes
    return StashMoves(
        drops={commit: subject for commit, subject in left.items() if commit in present and commit not in old}
        if may_drop
        else {},
        returns={commit: subject for commit, subject in old.items() if commit not in left and commit not in present},
    )
