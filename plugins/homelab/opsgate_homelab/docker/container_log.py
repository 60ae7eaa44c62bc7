"""A container's log, read to its true end.

A power cut can leave NUL bytes in a log file. The engine stops there, with an error in the stream or with none. It
finds the start of a `tail` by counting lines from the end, so a tail that begins after the damage is read whole.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from datetime import UTC, datetime
from typing import Any, Literal

from opsgate import Context, together
from opsgate_homelab.docker.streams import log_batches
from opsgate_homelab.logs.lines import LogLine, LogRow, TimedLogInput, last_lines

Streams = Literal["both", "stdout", "stderr"]
LogRequest = Callable[[dict[str, Any], float | None], AbstractAsyncContextManager[AsyncIterator[bytes]]]
"""Asks the engine for the log, given a query and a time limit."""

RECENT_LINES = 2000
MOST_RECOVERED = 1_000_000
"""Lines after the damage."""
TAILS_AT_ONCE = 4
TAIL_GROWTH = 20


class ContainerLog:
    def __init__(self, context: Context, title: str, request: LogRequest, *, may_stop_early: bool) -> None:
        self._context = context
        self._title = title
        self._request = request
        self._may_stop_early = may_stop_early

    async def batches(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        tail: int | None = None,
        streams: Streams = "both",
        timeout: float | None = None,
    ) -> AsyncIterator[list[LogLine]]:
        """Lines as they arrive, oldest first. `tail` is taken before the rest apply. A note tells of any damage."""
        reading = _Reading(since, until, streams)
        async with aclosing(self._to_the_end(reading, tail, timeout)) as batches:
            async for lines in batches:
                yield lines
        self._note(reading)

    async def last(
        self, params: TimedLogInput, *, streams: Streams = "both", source: str = "", after: asyncio.Event | None = None
    ) -> list[LogRow]:
        """The last `lines` lines that fit every other parameter. None is looked at until `after` is set."""
        since, until = params.since_time, params.until_time
        # The engine cannot search, and takes many seconds to send a long log, so its end is tried first.
        is_search = params.grep or params.until or streams != "both"
        for tail in (RECENT_LINES, None) if is_search else (params.lines,):
            reading = _Reading(since, until, streams)
            timeout = None if tail else self._context.limits.job_timeout
            async with aclosing(self._to_the_end(reading, tail, timeout)) as batches:
                rows = await last_lines(batches, params, self._context, source, after)
            if len(rows) == params.lines:
                break
        self._note(reading)
        return rows

    async def _to_the_end(
        self, reading: "_Reading", tail: int | None, timeout: float | None
    ) -> AsyncGenerator[list[LogLine], None]:
        """The last line is asked for at the same time, and shows whether the engine got that far."""
        asking = asyncio.create_task(self._time_of_last_line()) if self._may_stop_early else None
        try:
            await asyncio.sleep(0)  # so that a line which is logged meanwhile is in the longer answer
            async with aclosing(self._read(reading, tail, timeout)) as batches:
                async for lines in batches:
                    yield lines
            if asking is None:
                return
            end = await asking
        finally:
            if asking:
                asking.cancel()
                await asyncio.gather(asking, return_exceptions=True)
        if reading.is_past_until:
            return
        if end is None and (reading.reached or reading.was_refused):
            end = await self._time_of_last_line()  # the log may have been empty a moment ago
            reading.is_damaged = end is None
        if end and not reading.covers(end):
            async with aclosing(self._read_on(reading, tail, end)) as batches:
                async for lines in batches:
                    yield lines

    async def _read_on(
        self, reading: "_Reading", tail: int | None, end: datetime
    ) -> AsyncGenerator[list[LogLine], None]:
        timeout = self._context.limits.job_timeout
        if not await self._time_of_first_line(tail, end):
            most = min(tail or MOST_RECOVERED, MOST_RECOVERED)
            tail, resumed = await self._whole_tail(most, end, reading.since)
            reading.is_damaged = not (reading.since and resumed <= reading.since)
            reading.gap = reading.reached, resumed
        async with aclosing(self._read(reading, tail, timeout)) as batches:
            async for lines in batches:
                yield lines
        if reading.gap and not (reading.is_past_until or reading.covers(end)):
            reading.is_damaged, reading.gap = True, None

    async def _read(
        self, reading: "_Reading", tail: int | None, timeout: float | None
    ) -> AsyncGenerator[list[LogLine], None]:
        """What follows the lines that `reading` has had."""
        had = reading.reached
        async with aclosing(self._ask(tail, had or reading.since, timeout)) as batches:
            async for lines in batches:
                if had:
                    lines = [line for line in lines if _is_logged(line) and _time(line) > had]
                yield reading.take(lines)
                if reading.is_past_until:
                    return

    async def _whole_tail(self, most: int, end: datetime, since: datetime | None) -> tuple[int, datetime]:
        """The longest tail with no damage, or a shorter one that goes back to `since`, and the time of its first line.

        A longer tail is whole if the engine gets from its start to that of a shorter one which is.
        """
        whole, start, broken = 1, end, most + 1
        while broken - whole > 1 and not (since and start < since):
            span, known = min(broken - whole, whole * TAIL_GROWTH), whole
            tails = sorted({whole + max(1, span * step // (TAILS_AT_ONCE + 1)) for step in range(1, TAILS_AT_ONCE + 1)})
            answers = await together(self._time_of_first_line(tail, start) for tail in tails)
            for tail, arrives in zip(tails, answers, strict=True):
                if not arrives:
                    broken = tail
                    break
                whole = tail
            if whole > known:
                start = await self._time_of_first_line(whole) or start
        return whole, start

    async def _time_of_last_line(self) -> datetime | None:
        times = [_time(line) async for lines in self._ask(1) for line in lines[-1:] if _is_logged(line)]
        return max(times, default=None)

    async def _time_of_first_line(self, tail: int | None, since: datetime | None = None) -> datetime | None:
        async with aclosing(self._ask(tail, since, self._context.limits.job_timeout)) as batches:
            async for lines in batches:
                if lines and _is_logged(lines[0]):
                    return _time(lines[0])
        return None

    async def _ask(
        self, tail: int | None, since: datetime | None = None, timeout: float | None = None
    ) -> AsyncGenerator[list[LogLine], None]:
        """Always for both streams and with no `until`, or an early end could not be told from a filtered one."""
        query = {"stdout": True, "stderr": True, "timestamps": True, "tail": tail}
        async with self._request(query | {"since": since and f"{since.timestamp():.6f}"}, timeout) as chunks:
            async for lines in log_batches(chunks):
                yield lines

    def _note(self, reading: "_Reading") -> None:
        if not reading.is_damaged:
            return
        stopped, resumed = reading.gap or (reading.reached, None)
        if stopped and resumed:
            missing = f"Lines between {_shown(stopped)} and {_shown(resumed)} are missing; the later ones were read."
        elif resumed:
            missing = f"Lines before {_shown(resumed)} are missing; the later ones were read."
        else:
            missing = "Its last lines are missing."
        self._context.note(
            f"The log of {self._title} is damaged, as by a power cut, and Docker cannot read all of it. {missing} "
            "Recreating the container starts a new log."
        )


class _Reading:
    """What one read wants of a log, and how far it has come."""

    def __init__(self, since: datetime | None, until: datetime | None, streams: Streams) -> None:
        self.since = since
        self._until = until
        self._streams = streams
        self.reached: datetime | None = None
        self.is_past_until = False
        self.was_refused = False
        self.is_damaged = False
        self.gap: tuple[datetime | None, datetime] | None = None

    def take(self, lines: list[LogLine]) -> list[LogLine]:
        """Those of the next lines that are wanted."""
        logged = list(filter(_is_logged, lines))
        self.was_refused |= len(logged) < len(lines)
        if not logged:
            return []
        last = _time(logged[-1])
        self.reached = max(last, self.reached or last)
        if self._until and _is_after(logged[-1], self._until):
            self.is_past_until = True
            logged = [line for line in logged if not _is_after(line, self._until)]
        return logged if self._streams == "both" else [line for line in logged if line.stream == self._streams]

    def covers(self, end: datetime) -> bool:
        """Whether nothing is left to read of a log whose last line has this time."""
        return bool((self.reached and self.reached >= end) or (self.since and self.since > end))


def _is_logged(line: LogLine) -> bool:
    """The engine's own error comes as a line with no time."""
    return line.timestamp[:1].isdigit()


def _time(line: LogLine) -> datetime:
    return datetime.fromisoformat(line.timestamp)


def _is_after(line: LogLine, time: datetime) -> bool:
    """The engine counts nanoseconds, and `datetime` only microseconds."""
    logged = _time(line)
    return logged > time or (logged == time and bool(re.search(r"\.\d{6}0*[1-9]", line.timestamp)))


def _shown(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
