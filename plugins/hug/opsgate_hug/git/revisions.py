"""A caller's revision that may be a range."""

from dataclasses import dataclass

from opsgate import together
from opsgate_hug.git.repo import Repo


@dataclass(frozen=True)
class Revisions:
    """One commit, or the two ends of `A..B` or `A...B`."""

    names: list[str]
    commits: list[str]
    dots: str

    @classmethod
    async def resolve(cls, repo: Repo, given: str) -> "Revisions":
        dots = next((dots for dots in ("...", "..") if dots in given), "")
        names = [end or "HEAD" for end in given.split(dots, 1)] if dots else [given]
        return cls(names, await together(map(repo.resolve, names)), dots)

    @property
    def argument(self) -> str:
        return self.dots.join(self.commits)
