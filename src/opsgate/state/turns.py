"""Work that comes round, as the watcher's and each schedule's does: who does it, and when it last had its turn."""

import time
from dataclasses import dataclass
from typing import Literal

from opsgate.state.database import Database
from opsgate.state.locks import Claim

Duty = Literal["watch", "schedules"]


@dataclass(frozen=True)
class LastTurn:
    at: float
    detail: str


class Turns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, duty: Duty) -> Claim | None:
        """None while another process does it."""
        return Claim.take(self._database.claim_folder, duty)

    def is_claimed(self, duty: Duty) -> bool:
        return Claim.is_held(self._database.claim_folder, duty)

    def last(self, name: str) -> LastTurn | None:
        rows = self._database.run("SELECT at, detail FROM turn WHERE name = ?", name)
        return LastTurn(*rows[0]) if rows else None

    def record(self, name: str, detail: str, at: float | None = None) -> None:
        self._database.change("INSERT OR REPLACE INTO turn VALUES (?, ?, ?)", name, at or time.time(), detail)

    def forget_others(self, prefix: str, names: list[str]) -> None:
        for (name,) in self._database.run("SELECT name FROM turn"):
            if name.startswith(prefix) and name not in names:
                self._database.change("DELETE FROM turn WHERE name = ?", name)
