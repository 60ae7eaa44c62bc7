"""Plans that wait for a person, and their answers."""

import time
from typing import Literal

from opsgate.model.errors import NotFound
from opsgate.output.reply import Question
from opsgate.state.database import Database, new_id

ONCE_SECONDS = 600
STANDING_SECONDS = 1800
WAITING_SECONDS = 3600

Answer = Literal["once", "standing", "refused"]


class Approvals:
    """A `key` stands for one caller, action, set of arguments and plan."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def ask(self, key: str, caller: str, plan: str) -> Question:
        now = time.time()
        self._database.change("DELETE FROM approval WHERE expires < ?", now)
        self._database.change(
            "INSERT OR IGNORE INTO approval VALUES (?, ?, ?, ?, ?, ?, 'waiting')",
            *(new_id("a"), key, now, now + WAITING_SECONDS, caller, plan),
        )
        [row] = self._database.run("SELECT id FROM approval WHERE key = ?", key)
        return Question(row["id"], plan)

    def waiting(self) -> list[Question]:
        rows = self._database.run(
            "SELECT id, plan FROM approval WHERE state = 'waiting' AND expires >= ? ORDER BY at", time.time()
        )
        return [Question(row["id"], row["plan"]) for row in rows]

    def answer(self, approval: str, answer: Answer) -> None:
        """Each question takes one answer, so a replayed answer approves nothing."""
        now = time.time()
        changed = self._database.change(
            "UPDATE approval SET state = ?, expires = ? WHERE id = ? AND state = 'waiting' AND expires >= ?",
            *(answer, now + (STANDING_SECONDS if answer == "standing" else ONCE_SECONDS), approval, now),
        )
        if not changed.rowcount:
            raise NotFound(f"No plan {approval} is waiting: it was answered, or has expired.", "Make the call again.")

    def look(self, key: str) -> tuple[str, Answer] | None:
        rows = self._database.run(
            "SELECT id, state FROM approval WHERE key = ? AND state != 'waiting' AND expires >= ?", key, time.time()
        )
        return (rows[0]["id"], rows[0]["state"]) if rows else None

    def spend(self, approval: str) -> bool:
        """False if another call got there first."""
        return bool(self._database.change("DELETE FROM approval WHERE id = ?", approval).rowcount)
