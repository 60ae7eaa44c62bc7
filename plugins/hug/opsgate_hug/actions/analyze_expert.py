"""analyze.expert: who knows a file, and which files an author knows."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from pydantic import Field, model_validator

from opsgate import NotFound, Offset, Result, Word
from opsgate_hug.git.file_filters import one_file
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.history import LoggedCommit, day_of, read_history
from opsgate_hug.git.repo import Repo, never_committed
from opsgate_hug.git.times import parse_time_range
from opsgate_hug.tool import Path, RepoInput, hug

DAY = 86400
STALE_DAYS = 180
TOP_FILES = 20


class ExpertInput(RepoInput, Offset):
    file: Path | None = None
    author: Word | None = Field(None, description="Part of a name or address")
    decay: int = Field(180, ge=1, le=100_000, description="Days")
    since: Word | None = None

    @model_validator(mode="after")
    def _has_file_or_author(self) -> "ExpertInput":
        if bool(self.file) == bool(self.author):
            raise ValueError("give file or author")
        return self


class Owner(Result):
    author: Printable
    share: float
    role: str
    commits: int
    last: str
    stale: bool


class FileCount(Result):
    file: Printable
    commits: int


def by_author(commits: Iterable[LoggedCommit], author: str) -> list[LoggedCommit]:
    if found := [commit for commit in commits if author.casefold() in commit.author.casefold()]:
        return found
    raise NotFound(f"No commit there is by {author}.", "analyze.stats lists the authors.")


def busiest_files(commits: Iterable[LoggedCommit], most: int) -> list[FileCount]:
    counts = Counter(chain.from_iterable(commit.files for commit in commits))
    return [FileCount(file=file, commits=count) for file, count in counts.most_common(most)]


@hug.read("analyze", "expert")
async def expert(repo: Repo, params: ExpertInput) -> list[Owner] | list[FileCount]:
    """Who knows `file` best, or the 20 files that `author` has changed most.

    A commit weighs exp(-age in days / `decay`). A share from 40% is primary, from 20% secondary, and else
    historical. An author is stale after 180 days.
    """
    times = await parse_time_range(repo, params.since)
    if author := params.author:
        history = await read_history(repo, "files", all_refs=True)
        return history.cached(
            ("expert", author, times), lambda: busiest_files(by_author(history.during(times), author), TOP_FILES)
        )
    path = await one_file(repo, params.file or ".")
    history = await read_history(repo, "none", file=path)
    if not history.commits:
        raise never_committed(path)
    return _owners(history.during(times), params.decay)


def _owners(commits: Sequence[LoggedCommit], decay: int) -> list[Owner]:
    # Ages are counted from the newest commit, which gives the same shares as counting from now.
    # Counted from now, the weights in an old file would all round to zero.
    newest = max((commit.time for commit in commits), default=0)
    authored, weights = defaultdict(list), defaultdict[str, float](float)
    for commit in commits:
        authored[commit.author].append(commit)
        weights[commit.author] += math.exp((commit.time - newest) / DAY / decay)
    owners, total = [], sum(weights.values())
    for author in sorted(weights, key=weights.__getitem__, reverse=True):
        share = weights[author] / total
        last = max(authored[author], key=lambda commit: commit.time)
        owners.append(
            Owner(
                author=author,
                share=round(share, 3),
                role=_role(share),
                commits=len(authored[author]),
                last=day_of(last),
                stale=time.time() - last.time > STALE_DAYS * DAY,
            )
        )
    return owners


def _role(share: float) -> str:
    if share >= 0.4:
        return "primary"
    return "secondary" if share >= 0.2 else "historical"
