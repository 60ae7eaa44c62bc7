"""The whole text of answers that had to be cut, kept for a while so that the rest can be read."""

import time

from opsgate.state.database import Database

KEEP_SECONDS = 3600
KEEP_COUNT = 100
"""For each caller."""
MAX_CHARACTERS = 4 * 2**20


class Outputs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, output: str, caller: str, masked_text: str) -> None:
        now = time.time()
        if len(masked_text) > MAX_CHARACTERS:
            masked_text = f"{masked_text[:MAX_CHARACTERS]}\n[... the rest was too long to keep ...]"
        self._database.change("INSERT INTO output VALUES (?, ?, ?, ?)", output, now, caller, masked_text)
        self._database.change(
            "DELETE FROM output WHERE at < ? OR rowid IN "
            "(SELECT rowid FROM output WHERE caller = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            *(now - KEEP_SECONDS, caller, KEEP_COUNT),
        )

    def get(self, output: str, owner: str | None) -> str | None:
        rows = self._database.run(
            "SELECT text FROM output WHERE id = ? AND caller = coalesce(?, caller) AND at >= ?",
            *(output, owner, time.time() - KEEP_SECONDS),
        )
        return rows[0]["text"] if rows else None
