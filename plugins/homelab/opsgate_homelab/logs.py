"""What every log action shares: its parameters, its row, and searching before the last lines are taken."""

import re
from collections import deque
from collections.abc import AsyncIterable, Callable
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from opsgate import HostResult, Offset

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_SPAN = re.compile(r"([0-9]+) ?([a-z]+) ?")
_EPOCH = datetime.fromtimestamp(0, UTC)


def instant(text: str, now: datetime | None = None) -> datetime:
    """An age (`90m`, `1h30m`, `2 days ago`), `now`, `today`, `yesterday` or an ISO 8601 time, in UTC.

    A time without a zone is in the gateway's own, so that it means one instant on every host.
    """
    now = now or datetime.now(UTC)
    words = text.strip().lower().removeprefix("-").removesuffix("ago")
    spans = _SPAN.findall(words)
    try:
        if words == "now":
            found = now
        elif words in ("today", "yesterday"):
            found = datetime.combine(now.astimezone().date() - timedelta(days=words == "yesterday"), time())
        elif spans and not _SPAN.sub("", words):
            found = now - timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in spans))
        else:
            found = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
        return max(found.astimezone(UTC), _EPOCH)
    except (KeyError, ValueError, OverflowError):
        raise ValueError("must be an age such as 30m, 2h or 1d, or a time such as 2025-01-31T03:00:00Z") from None


def _moment(text: str) -> str:
    instant(text)
    return text


Moment = Annotated[str, Field(max_length=100), AfterValidator(_moment)]
"""Text that `instant` can read."""


class LogInput(Offset):
    """Mix this, or `TimedLogInput`, with `HostInput`."""

    lines: int = Field(50, ge=1, le=500)
    grep: str | None = Field(None, max_length=500, description="Case-sensitive substring")


class TimedLogInput(LogInput):
    since: Moment | None = Field(None, description="An age such as 2h, or an ISO 8601 time")
    until: Moment | None = None

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if (since := self.since_time) and (until := self.until_time) and since > until:
            raise ValueError("since is later than until; swap them")
        return self

    @property
    def since_time(self) -> datetime | None:
        return instant(self.since) if self.since else None

    @property
    def until_time(self) -> datetime | None:
        return instant(self.until) if self.until else None


class LogLine(NamedTuple):
    """One line as it is read. A million of these cost far less than as many rows."""

    timestamp: str
    """RFC 3339."""
    stream: str
    message: str


class LogRow(HostResult):
    """One line as it is shown. Return `Page(items=rows, from_end=True)`, oldest first."""

    json_only: ClassVar = ("host",)

    timestamp: str
    """RFC 3339; empty if the log gives none."""
    source: str = ""
    """The container, service or unit, where a log has several."""
    stream: str = ""
    message: str

    def text(self) -> str:
        when = re.sub(r"\.\d+", "", self.timestamp)
        labels = [when, self.source, "stderr" if self.stream == "stderr" else ""]
        # Indented, so that the rest of a long message cannot pass for a line of its own.
        return " ".join([*filter(None, labels), self.message.replace("\n", "\n  ")])


def holds(text: str, grep: str | None, mask: Callable[[str], str]) -> bool:
    """Never true for text inside a secret, which could otherwise be guessed a letter at a time."""
    return grep is None or (grep in text and grep in mask(text))


async def last_lines(
    lines: AsyncIterable[LogLine], params: LogInput, mask: Callable[[str], str], source: str = ""
) -> list[LogRow]:
    """The last `lines` of those that match `grep`, holding no more than that in memory."""
    kept: deque[LogLine] = deque(maxlen=params.lines)
    async for line in lines:
        if holds(line.message, params.grep, mask):
            kept.append(line)
    return [LogRow(source=source, **line._asdict()) for line in kept]
