"""analyze.activity: at which hours and on which days commits are made."""

from collections import Counter
from collections.abc import Sequence

from opsgate import Result, Word
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.history import LoggedCommit, read_history
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import parse_time_range
from opsgate_hug.tool import RepoInput, hug

WEEK = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
NIGHT = (22, 23, 0, 1, 2, 3, 4)
TOP_AUTHORS = 20


class ActivityInput(RepoInput):
    by_hour: bool = False
    by_day: bool = False
    by_author: bool = False
    since: Word | None = None


class CommitTimes(Result):
    author: Printable | None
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


class Activity(CommitTimes):
    authors: list[CommitTimes]

    def text(self) -> str:
        return "\n".join([super().text(), *(author.text() for author in self.authors)])


@hug.read("analyze", "activity")
async def activity(repo: Repo, params: ActivityInput) -> Activity:
    """Commits on all branches by hour and weekday, in each author's local time.

    It names the peaks, and flags over 5% between 22:00 and 04:59 and over 10% on weekends. `by_author` adds the
    20 busiest authors.
    """
    times = await parse_time_range(repo, params.since)
    history = await read_history(repo, "none", all_refs=True)

    def compute() -> Activity:
        commits = history.during(times)
        busiest = Counter(commit.author for commit in commits).most_common(TOP_AUTHORS) if params.by_author else []
        authors = [
            _commit_times(name, [commit for commit in commits if commit.author == name], params) for name, _ in busiest
        ]
        return Activity(**dict(_commit_times(None, commits, params)), authors=authors)

    return history.cached(("activity", times, params.by_hour, params.by_day, params.by_author), compute)


def _commit_times(author: str | None, commits: Sequence[LoggedCommit], params: ActivityInput) -> CommitTimes:
    # Commits by the hour of the week, from Monday 00:00. The three days are added as 1 January 1970 was a Thursday.
    slots = Counter(((commit.time + commit.zone) // 3600 + 3 * 24) % (7 * 24) for commit in commits)
    hours = [sum(slots[day * 24 + hour] for day in range(7)) for hour in range(24)]
    days = {name: sum(slots[day * 24 + hour] for hour in range(24)) for day, name in enumerate(WEEK)}
    total = len(commits)
    odd_times = [
        ("at night", sum(hours[hour] for hour in NIGHT), 0.05),
        ("on weekends", days["Sat"] + days["Sun"], 0.1),
    ]
    return CommitTimes(
        author=author,
        commits=total,
        by_hour=hours if params.by_hour or not params.by_day else None,
        by_day=days if params.by_day or not params.by_hour else None,
        peak_hour=hours.index(max(hours)) if total else None,
        peak_day=max(days, key=days.__getitem__) if total else None,
        flags=[f"{count / total:.0%} {when}" for when, count, usual in odd_times if count > usual * total],
    )
