"""Times as people write them, read by git's own parser."""

import re
from typing import NamedTuple

from opsgate import InvalidInput
from opsgate_hug.git.repo import Repo

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks", "y": "years"}


class Moment(NamedTuple):
    seconds: int
    age: int | None
    """How many seconds ago, for a relative time such as `3d`."""


class TimeRange(NamedTuple):
    since: int | None
    until: int | None

    def flags(self) -> list[str]:
        bounds = {"--max-age": self.since, "--min-age": self.until}
        return [f"{flag}={seconds}" for flag, seconds in bounds.items() if seconds is not None]

    def contains(self, seconds: int) -> bool:
        return (self.since is None or seconds >= self.since) and (self.until is None or seconds <= self.until)


async def parse_moment(repo: Repo, given: str, time_of_day: str = "00:00:00") -> Moment:
    text = given.strip().lower()
    if short := re.fullmatch(r"(\d+)([smhdwy])", text):
        text = f"{short[1]} {_UNITS[short[2]]} ago"
    elif re.fullmatch(r"\d{4}-\d\d-\d\d|yesterday|today", text):  # git would fill in the present time of day
        text = f"{text} {time_of_day}"
    lines = await repo.git.lines("rev-parse", f"--since={text.upper()}", "--since=now")
    seconds, now = (int(line.partition("=")[2]) for line in lines)
    if abs(now - seconds) <= 1 and not re.search("now|second|:", text):  # git reads nonsense as the present
        raise InvalidInput(f"{given!r} is not a time.", "Write it as 2026-01-31, 3d or '2 weeks ago'.")
    return Moment(seconds, now - seconds if text.endswith("ago") else None)


async def parse_time_range(repo: Repo, since: str | None, until: str | None = None) -> TimeRange:
    return TimeRange(
        (await parse_moment(repo, since)).seconds if since else None,
        (await parse_moment(repo, until, "23:59:59")).seconds if until else None,
    )
