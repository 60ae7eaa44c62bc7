"""A repository's work trees, from `git worktree list`."""

from dataclasses import dataclass

from opsgate import Failed, Result
from opsgate_hug.git.filenames import Printable, printable
from opsgate_hug.git.repo import HEADS, Repo


@dataclass(frozen=True)
class Worktree:
    path: str
    branch: str | None
    commit: str | None
    bare: bool
    locked: bool


class NewWorktree(Result):
    path: Printable


async def read_worktrees(repo: Repo) -> list[Worktree]:
    """The main one comes first."""
    found = []
    for block in (await repo.git.text("worktree", "list", "--porcelain")).strip("\n").split("\n\n"):
        facts = {name: value for name, _, value in (line.partition(" ") for line in block.split("\n"))}
        branch = facts.get("branch", "").removeprefix(HEADS) or None
        commit = facts["HEAD"] if facts.get("HEAD", "").strip("0") else None
        found.append(Worktree(facts["worktree"], branch, commit, "bare" in facts, "locked" in facts))
    return found


async def require_not_checked_out(repo: Repo, branch: str, *, but: str | None = None) -> None:
    for worktree in await read_worktrees(repo):
        if worktree.branch == branch and worktree.path != but:
            raise Failed(
                printable(f"The branch {branch} is checked out in {worktree.path}."),
                "Switch that work tree to another branch first.",
            )
