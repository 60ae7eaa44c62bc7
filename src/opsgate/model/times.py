"""Times as callers write them."""

import re
from datetime import UTC, datetime, time, timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_SPAN = re.compile(r"([0-9]+) ?([a-z]+) ?")
_CLOCK = re.compile("[0-9]?[0-9]:[0-9]{2}|[0-9]{2}:[0-9]{2}:[0-9]{2}")
_EPOCH = datetime.fromtimestamp(0, UTC)


def parse_span(text: str) -> int | None:
    """The seconds in `90m` or `1h 30m`. None for any other text."""
    words = text.strip().lower()
    spans = _SPAN.findall(words)
    if not spans or _SPAN.sub("", words) or any(unit not in _SECONDS for _, unit in spans):
        return None
    return sum(int(count) * _SECONDS[unit] for count, unit in spans)


def parse_time(text: str, now: datetime | None = None) -> datetime:
    """An age (`90m`, `1h30m`, `2 days ago`), `now`, `today`, `yesterday`, the last `03:00`, or ISO 8601, in UTC.

    A time without a zone is in the gateway's own, so that it means one instant on every host.
    """
    now = now or datetime.now(UTC)
    words = text.strip().lower().removeprefix("-").removesuffix("ago")
    try:
        if words == "now":
            found = now
        elif words in ("today", "yesterday"):
            found = datetime.combine(now.astimezone().date() - timedelta(days=1 if words == "yesterday" else 0), time())
        elif _CLOCK.fullmatch(words):
            local = now.astimezone().replace(tzinfo=None)
            found = datetime.combine(local.date(), time.fromisoformat(words.zfill(5)))
            found -= timedelta(days=1 if found > local else 0)
        elif (age := parse_span(words)) is not None:
            found = now - timedelta(seconds=age)
        else:
            found = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
        return max(found.astimezone(UTC), _EPOCH)
    except (ValueError, OverflowError):
        raise ValueError(
            "must be an age such as 30m, 2h or 1d, or a time such as 03:00 or 2025-01-31T03:00:00Z"
        ) from None


def _is_time(text: str) -> str:
    parse_time(text)
    return text


TIME = AfterValidator(_is_time)

Time = Annotated[str, Field(max_length=100), TIME]
"""Text that `parse_time` can read. It stays text, so that a repeated call is the same call."""
