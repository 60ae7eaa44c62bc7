"""The audit trail: one row for each call."""

import time
from dataclasses import dataclass, field

from opsgate.state.database import Database

PRUNE_EVERY = 3600


@dataclass
class Entry:
    """Everything here is already masked."""

    caller: str
    action: str
    effect: str = "read"
    hosts: list[str] = field(default_factory=list)
    arguments: str = "{}"
    outcome: str = "started"
    """ok, planned, unchanged, cancelled or an error's kind. It stays `started` if the gateway was killed midway."""
    message: str = ""
    seconds: float | None = None
    undo: str | None = None
    approval: str | None = None
    at: float = field(default_factory=time.time)
    id: int | None = None


class Audit:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._days = days
        self._pruned = 0.0

    def save(self, entry: Entry) -> None:
        """Add the row, or bring it up to date."""
        entry.id = self._database.change(
            "INSERT OR REPLACE INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(entry.id, entry.at, entry.caller, entry.action, entry.effect, ",".join(entry.hosts), entry.arguments),
            *(entry.outcome, entry.message, entry.seconds, entry.undo, entry.approval),
        ).lastrowid
        if entry.at - self._pruned > PRUNE_EVERY:
            self._pruned = entry.at
            self._database.change("DELETE FROM audit WHERE at < ?", entry.at - self._days * 86400)
