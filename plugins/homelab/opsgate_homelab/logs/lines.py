"""What every log action shares: its parameters, its row, and searching before the last lines are taken."""

import re
from collections import deque
from collections.abc import AsyncIterable, Callable
from datetime import datetime
from typing import ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from opsgate import HostResult, Offset, Time, parse_time


class LogInput(Offset):
    """Mix this, or `TimedLogInput`, with `HostInput`."""

    lines: int = Field(50, ge=1, le=500)
    grep: str | None = Field(None, max_length=500, description="Case-sensitive substring")


class TimedLogInput(LogInput):
    since: Time | None = Field(None, description="An age such as 2h, or an ISO 8601 time")
    until: Time | None = None

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if (since := self.since_time) and (until := self.until_time) and since > until:
            raise ValueError("since is later than until; swap them")
        return self

    @property
    def since_time(self) -> datetime | None:
        return parse_time(self.since) if self.since else None

    @property
    def until_time(self) -> datetime | None:
        return parse_time(self.until) if self.until else None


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


def contains(text: str, grep: str | None, mask: Callable[[str], str]) -> bool:
    """Whether `text` contains `grep`. A match inside a secret does not count, or the secret could be guessed."""
    return grep is None or (grep in text and grep in mask(text))


async def last_lines(
    lines: AsyncIterable[LogLine], params: LogInput, mask: Callable[[str], str], source: str = ""
) -> list[LogRow]:
    """The last `lines` of those that match `grep`, holding no more than that in memory."""
    kept: deque[LogLine] = deque(maxlen=params.lines)
    async for line in lines:
        if contains(line.message, params.grep, mask):
            kept.append(line)
    return [LogRow(source=source, **line._asdict()) for line in kept]
