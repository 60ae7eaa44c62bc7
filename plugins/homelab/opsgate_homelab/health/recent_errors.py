"""The errors in a log's last lines, with repeats folded, so that later chatter does not hide them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from opsgate import Context
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.logs.folding import Event, EventFolder, priority_of
from opsgate_homelab.logs.records import ERR, WARNING, LogRecord
from opsgate_homelab.logs.showing import LogMask
from opsgate_homelab.system.formatting import clipped, format_duration

SEARCHED_LINES = 2000
RECENT_SECONDS = 86400
MOST_SHOWN = 5


async def container_log(engine: Engine, container_id: str) -> list[LogRecord] | None:
    """Its last lines, not yet masked. None if its log driver cannot be read."""
    with suppress(EngineError, ValueError):  # the engine reports a damaged log in a line with no time
        return [
            LogRecord(datetime.fromisoformat(line.timestamp).timestamp(), line.stream, line.message)
            async for line in engine.logs(container_id, tail=SEARCHED_LINES)
        ]
    return None


def recent_errors(context: Context, records: Iterable[LogRecord]) -> list[str]:
    """The newest, oldest first. Without any, it gives the warnings, such as a refused connection.

    A long log takes a while, so call this in a thread.
    """
    mask, folder, since = LogMask(context), EventFolder(""), time.time() - RECENT_SECONDS
    for record in records:
        message = mask.begin(record.message, record.source)
        if record.time and record.time >= since and priority_of(message, record.priority) <= WARNING:
            shown = mask.finish(message)
            if (priority := priority_of(shown, record.priority)) <= WARNING:
                folder.add(record.time, "", shown, priority)
    events = sorted(folder.events.values(), key=lambda event: event.last)
    errors = [event for event in events if event.priority <= ERR]
    return [_worded(event) for event in (errors or events)[-MOST_SHOWN:]]


def _worded(event: Event) -> str:
    when = f"{format_duration(time.time() - event.last)} ago"
    if event.count > 1:
        when = f"{event.count} times, last {when}"
    return f"{when}: {clipped(event.message)}"
