"""The list of stashes, which git keeps as the reflog of one ref."""

from typing import NamedTuple

from opsgate_hug.git.repo import Repo

STASH = "refs/stash"


class StashEntry(NamedTuple):
    commit: str
    date: str
    subject: str


async def read_stashes(repo: Repo) -> list[StashEntry]:
    """Newest first, so that a position is the N of stash@{N}."""
    lines = await repo.git.lines("log", "--walk-reflogs", "--ignore-missing", "--format=%H %cI %gs", STASH, "--")
    return [StashEntry(*line.split(" ", 2)) for line in lines]


async def drop_stash(repo: Repo, commit: str) -> None:
    """Its number is looked up now, since each new stash moves the others along."""
    commits = [entry.commit for entry in await read_stashes(repo)]
    if commit in commits:
        await repo.git.apply("stash", "drop", "--quiet", f"stash@{{{commits.index(commit)}}}")
