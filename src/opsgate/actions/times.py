"""Times as callers write them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator

from opsgate.actions.inputs import Word

_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?(?: ago)?", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_time(text: str) -> datetime:
    """An age such as `90m` or `2 days ago`, or ISO 8601, which without a zone is the gateway's local time."""
    try:
        if (ago := _AGO.fullmatch(text.strip())) and ago[0][len(ago[1]) :] != "ms":
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _SECONDS[ago[2][0].lower()])
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError("must be an age such as 30m, 2h or 7d, or ISO 8601 such as 2026-01-31T03:00Z") from None


def _is_time(text: str) -> str:
    parse_time(text)
    return text


Time = Annotated[Word, AfterValidator(_is_time)]
"""Text that `parse_time` can read. It stays text, so that a repeated call is the same call."""
