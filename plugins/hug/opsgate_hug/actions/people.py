"""Who works on what, and when: analyze.expert and activity."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from pydantic import Field, model_validator

from opsgate import NotFound, Offset, Result, Word
from opsgate_hug.git.history import Change, day_of, read_history
from opsgate_hug.git.names import Shown
from opsgate_hug.git.repo import Repo, never_committed
from opsgate_hug.git.times import window
from opsgate_hug.tool import Path, RepoInput, hug

DAY = 86400
STALE_DAYS = 180
WEEK = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
NIGHT = (22, 23, 0, 1, 2, 3, 4)
TOP = 20


class Expert(RepoInput, Offset):
    file: Path | None = None
    author: Word | None = Field(None, description="Part of a name or address")
    decay: int = Field(180, ge=1, le=100_000, description="Days")
    since: Word | None = None

    @model_validator(mode="after")
    def _has_subject(self) -> "Expert":
        if bool(self.file) == bool(self.author):
            raise ValueError("give file or author")
        return self


class Owner(Result):
    author: Shown
    share: float
    role: str
    commits: int
    last: str
    stale: bool


class FileCount(Result):
    file: Shown
    commits: int


def by_author(changes: Iterable[Change], author: str) -> list[Change]:
    if found := [change for change in changes if author.casefold() in change.author.casefold()]:
        return found
    raise NotFound(f"No commit there is by {author}.", "analyze.stats lists the authors.")


def busiest_files(changes: Iterable[Change], most: int) -> list[FileCount]:
    counts = Counter(chain.from_iterable(change.files for change in changes))
    return [FileCount(file=file, commits=count) for file, count in counts.most_common(most)]


@hug.read("analyze", "expert")
async def expert(repo: Repo, params: Expert) -> list[Owner] | list[FileCount]:
    """Who knows `file` best, or the 20 files that `author` has changed most.

    A commit weighs exp(-age in days / `decay`). A share from 40% is primary, from 20% secondary, and else
    historical. An author is stale after 180 days.
    """
    times = await window(repo, params.since)
    if author := params.author:
        history = await read_history(repo, "files", all_refs=True)
        return history.answer(
            ("expert", author, times), lambda: busiest_files(by_author(history.during(times), author), TOP)
        )
    path = await repo.path(params.file or ".")
    history = await read_history(repo, "none", file=path)
    if not history.changes:
        raise never_committed(path)
    return _owners(history.during(times), params.decay)


def _owners(changes: Sequence[Change], decay: int) -> list[Owner]:
    # Shares are the same whenever ages are counted from. Counted from now, old weights would all round to zero.
    newest = max((change.time for change in changes), default=0)
    commits, weights = defaultdict(list), defaultdict[str, float](float)
    for change in changes:
        commits[change.author].append(change)
        weights[change.author] += math.exp((change.time - newest) / DAY / decay)
    owners, total = [], sum(weights.values())
    for author in sorted(weights, key=weights.__getitem__, reverse=True):
        share, last = weights[author] / total, max(commits[author], key=lambda change: change.time)
        owners.append(
            Owner(
                author=author,
                share=round(share, 3),
                role="primary" if share >= 0.4 else "secondary" if share >= 0.2 else "historical",
                commits=len(commits[author]),
                last=day_of(last),
                stale=time.time() - last.time > STALE_DAYS * DAY,
            )
        )
    return owners


class ShowActivity(RepoInput):
    by_hour: bool = False
    by_day: bool = False
    by_author: bool = False
    since: Word | None = None


class Rhythm(Result):
    author: Shown | None
    commits: int
    by_hour: list[int] | None
    """From midnight on."""
    by_day: dict[str, int] | None
    peak_hour: int | None
    peak_day: str | None
    flags: list[str]

    def text(self) -> str:
        peak = f", peak {self.peak_day} and {self.peak_hour:02}:00" if self.commits else ""
        lines = [f"{self.author or 'all'}: {self.commits} commits{peak}", *self.flags]
        if self.by_hour:
            lines.append("hours " + " ".join(f"{hour:02}:{n}" for hour, n in enumerate(self.by_hour) if n))
        if self.by_day:
            lines.append("days " + " ".join(f"{day}:{n}" for day, n in self.by_day.items() if n))
        return "\n".join(lines)


class Activity(Rhythm):
    authors: list[Rhythm]

    def text(self) -> str:
        return "\n".join([super().text(), *(author.text() for author in self.authors)])


@hug.read("analyze", "activity")
async def activity(repo: Repo, params: ShowActivity) -> Activity:
    """Commits on all branches by hour and weekday, in each author's local time.

    It names the peaks, and flags over 5% between 22:00 and 04:59 and over 10% on weekends. `by_author` adds the
    20 busiest authors.
    """
    times, history = await window(repo, params.since), await read_history(repo, "none", all_refs=True)

    def work_out() -> Activity:
        changes = history.during(times)
        busiest = Counter(change.author for change in changes).most_common(TOP) if params.by_author else []
        authors = [_rhythm(name, [c for c in changes if c.author == name], params) for name, _ in busiest]
        return Activity(**dict(_rhythm(None, changes, params)), authors=authors)

    return history.answer(("activity", times, params.by_hour, params.by_day, params.by_author), work_out)


def _rhythm(author: str | None, changes: Sequence[Change], params: ShowActivity) -> Rhythm:
    # 1 January 1970 was a Thursday.
    slots = Counter(((change.time + change.zone) // 3600 + 3 * 24) % (7 * 24) for change in changes)
    hours = [sum(slots[day * 24 + hour] for day in range(7)) for hour in range(24)]
    days = {name: sum(slots[day * 24 + hour] for hour in range(24)) for day, name in enumerate(WEEK)}
    total = len(changes)
    odd_times = [
        ("at night", sum(hours[hour] for hour in NIGHT), 0.05),
        ("on weekends", days["Sat"] + days["Sun"], 0.1),
    ]
    return Rhythm(
        author=author,
        commits=total,
        by_hour=hours if params.by_hour or not params.by_day else None,
        by_day=days if params.by_day or not params.by_hour else None,
        peak_hour=hours.index(max(hours)) if total else None,
        peak_day=max(days, key=days.__getitem__) if total else None,
        flags=[f"{count / total:.0%} {when}" for when, count, usual in odd_times if count > usual * total],
    )
