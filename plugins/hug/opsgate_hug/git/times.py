"""Times as people write them. The core reads most. Git guesses at any text, so it gets only phrases that it knows."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from opsgate import InvalidInput, parse_time
from opsgate_hug.git.repo import Repo

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = f"(?P<month>{'|'.join(f'{name}|{name[:3]}' for name in _MONTHS)}|sept)"
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_YEAR = "(?P<year>19[7-9][0-9]|20[0-9]{2})"
_COUNT = "(?:[1-9][0-9]{0,8}|one|two|three|four|five|six|seven|eight|nine|ten)"
_UNIT = "(?:second|minute|hour|day|week|month|year)s?"
_AGE = f"{_COUNT} {_UNIT}(?: {_COUNT} {_UNIT})*(?: ago)?"
_CLOCK = re.compile(
    "(?:^| )(?:at )?(?:noon|midnight|tea|(?:0?[1-9]|1[0-2])(?::[0-5][0-9])? ?[ap]m"
    "|(?:[01]?[0-9]|2[0-3])(?::[0-5][0-9]){1,2}(?: ?(?:[+-][0-9]{2}:?[0-9]{2}|utc|gmt|z|[ecmp][sd]t|ces?t))?)(?= |$)"
)
_RELATIVE = re.compile(f"{_AGE}|last (?:{_UNIT}|{_WEEKDAY})|yesterday|today|@[0-9]{{9,10}}|[0-9]{{9,10}}|")
_DATES = (
    f"(?:{_WEEKDAY} )?{_MONTH} {_DAY}(?: {_YEAR}(?: [+-][0-9]{{4}})?)?",
    f"(?:{_WEEKDAY} )?{_DAY} {_MONTH}(?: {_YEAR})?",
    f"{_YEAR}[-/.](?P<month>[0-9]{{1,2}})[-/.]{_DAY}",
    f"(?P<month>[0-9]{{1,2}})/{_DAY}/{_YEAR}",
    rf"{_DAY}\.(?P<month>[0-9]{{1,2}})\.{_YEAR}",
)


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


async def parse_moment(repo: Repo, given: str, time_of_day: time = time.min) -> Moment:
    """`time_of_day` completes a text that names only a day."""
    text, now = given.strip().lower(), datetime.now(UTC).replace(microsecond=0)
    try:
        found = parse_time(text, now)
    except ValueError:
        return await _ask_git(repo, given, time_of_day)
    if re.fullmatch(r"\d{4}-\d\d-\d\d|\d{8}|yesterday|today", text):
        found = datetime.combine(found.astimezone().date(), time_of_day)
    second = timedelta(seconds=1)
    is_age = text != "now" and parse_time(text, now + second) - parse_time(text, now) == second
    return Moment(max(int(found.timestamp()), 0), int((now - found).total_seconds()) if is_age else None)


async def _ask_git(repo: Repo, given: str, time_of_day: time) -> Moment:
    text = " ".join(re.sub(r",|[._](?=[a-z])|(?<=[a-z])[._]", " ", given.lower()).split())
    text = re.sub(r"(?<=[0-9]) ?(?:y|yrs?|years?)(?![a-z]) ?", " years ", text)
    text = re.sub(r"(?<=[0-9]) ?(?:mos?|months?)(?![a-z]) ?", " months ", text).strip()
    day, has_clock = _CLOCK.subn("", text, count=1)
    day = day.strip()
    if not text or not (_RELATIVE.fullmatch(day) or _is_date(day)):
        raise InvalidInput(f"{given!r} is not a time.", "Write it as 2026-01-31, 03:00, 1h30m or '2 months ago'.")
    if not has_clock and (_is_date(day) or re.fullmatch(f"last {_WEEKDAY}", day)):
        text += f" {time_of_day:%H:%M:%S}"  # git would fill in the present time of day
    lines = await repo.git.lines("rev-parse", f"--since={text.upper()}", "--since=now")
    seconds, now = (int(line.partition("=")[2]) for line in lines)
    if seconds > 2**63:  # before 1970
        seconds = 0
    return Moment(seconds, now - seconds if re.fullmatch(_AGE, text) else None)


def _is_date(text: str) -> bool:
    if not (found := next(filter(None, (re.fullmatch(form, text) for form in _DATES)), None)):
        return False
    month = found["month"]
    number = int(month) if month.isdecimal() else [name[:3] for name in _MONTHS].index(month[:3]) + 1
    try:
        date(int(found["year"] or 2000), number, int(found["day"]))
    except ValueError:
        return False
    return True


async def parse_time_range(repo: Repo, since: str | None, until: str | None = None) -> TimeRange:
    return TimeRange(
        (await parse_moment(repo, since)).seconds if since else None,
        (await parse_moment(repo, until, time(23, 59, 59))).seconds if until else None,
    )
