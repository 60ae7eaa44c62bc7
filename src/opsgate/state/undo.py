"""Undo records. One change has one id, with a step for each plan that it applied.

The steps of a `gateway.run` have ids of their own: the run's, a dot, and the step's number.
"""

import time
from dataclasses import astuple, dataclass
from typing import Any

from opsgate.state.database import Database

_WITH_PARTS = "(id = ? OR id BETWEEN ? || '.' AND ? || '/')"


@dataclass
class UndoStep:
    id: str
    step: int
    at: float
    caller: str
    action: str
    host: str
    summary: str
    kind: str
    state: str
    """The plugin's `Undo`, as JSON. It may hold file contents, and is never shown."""
    after: str | None = None
    used: bool = False


class UndoStore:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._days = days

    def save(self, step: UndoStep) -> None:
        self._database.change("INSERT OR REPLACE INTO undo VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(step))
        self._database.prune("undo", self._days)

    def forget(self, step: UndoStep) -> None:
        self._database.change("DELETE FROM undo WHERE id = ? AND step = ?", step.id, step.step)

    def mark_used(self, step: UndoStep) -> None:
        self._database.change("UPDATE undo SET used = 1, state = '' WHERE id = ? AND step = ?", step.id, step.step)

    def steps(self, undo: str, owner: str | None) -> list[UndoStep]:
        """With those of its parts. The last step comes first."""
        steps = self._select("*", f"{_WITH_PARTS} AND caller = coalesce(?, caller)", undo, undo, undo, owner)
        return sorted(steps, key=lambda step: (int(step.id.partition(".")[2] or 0), step.step), reverse=True)

    def uses(self, undo: str) -> list[bool]:
        """For each of its steps and parts that is still kept, whether it has been used."""
        rows = self._database.run(f"SELECT used, at FROM undo WHERE {_WITH_PARTS}", undo, undo, undo)
        return [bool(used) for used, at in rows if at >= self._oldest()]

    def unused(self, owner: str | None) -> list[UndoStep]:
        """Newest first, without their state."""
        columns = "id, step, at, caller, action, host, summary, kind, '' AS state"
        return self._select(columns, "NOT used AND caller = coalesce(?, caller) ORDER BY at DESC", owner)

    def of_kind(self, kind: str, host: str) -> list[UndoStep]:
        return self._select("*", "NOT used AND kind = ? AND host = ? ORDER BY at", kind, host)

    def _select(self, columns: str, where: str, *values: Any) -> list[UndoStep]:
        rows = self._database.run(f"SELECT {columns} FROM undo WHERE at >= ? AND {where}", self._oldest(), *values)
        return [UndoStep(**row) for row in rows]

    def _oldest(self) -> float:
        return time.time() - self._days * 86400
