"""Messages to the owner, one row for each service. One that its process could not send is left to another."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from opsgate.state.database import Database
from opsgate.state.locks import Claim

FRESH_SECONDS = 86_400
"""An older one is no longer sent."""


@dataclass(frozen=True)
class Message:
    """Others may read it, so it holds no diff, no text of a caller's, and nothing that approves."""

    title: str
    body: str
    page: str
    """Of the console, for its link."""
    kind: Literal["info", "success", "warning", "failure"] = "info"
    question: str | None = None
    """If set, it is worth sending only while that waits."""


class Outbox:
    """A message's `id` says what it is about, so that no two processes tell of one thing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, id_: str, message: Message, services: Iterable[str]) -> None:
        now, stored = time.time(), json.dumps(asdict(message))
        self._database.change("DELETE FROM message WHERE at < ?", now - 2 * FRESH_SECONDS)
        for service in services:
            self._database.change("INSERT OR IGNORE INTO message VALUES (?, ?, ?, 0, ?)", id_, service, now, stored)

    def has(self, id_: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM message WHERE id = ?", id_))

    def next_for(self, service: str) -> tuple[str, Message] | None:
        sql = "SELECT id, message FROM message WHERE service = ? AND NOT sent AND at >= ? ORDER BY rowid LIMIT 1"
        rows = self._database.run(sql, service, time.time() - FRESH_SECONDS)
        return (rows[0]["id"], Message(**json.loads(rows[0]["message"]))) if rows else None

    def mark_sent(self, id_: str, service: str) -> None:
        self._database.change("UPDATE message SET sent = 1 WHERE id = ? AND service = ?", id_, service)

    def claim(self, service: str) -> Claim | None:
        """One process at a time sends to a service, which keeps its messages in order."""
        return Claim.take(self._database.claim_folder, f"notify-{service}")
