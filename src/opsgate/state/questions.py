"""What each question showed, where it was asked and how it was answered. Unlike its approval, this is kept."""

import json
import time
from dataclasses import asdict, dataclass

from opsgate.output.sheets import Sheet
from opsgate.state.database import Database
from opsgate.state.locks import Claim


@dataclass(frozen=True)
class Origin:
    """The gateway that asked last."""

    gateway: str
    is_watching: bool
    """Whether it applies the run by itself after a yes."""
    config: str | None
    """None unless another process could be the same gateway by reading this file."""
    folder: str
    roots: list[str]


@dataclass
class Asked:
    id: str
    at: float
    run: str | None
    """A read has none."""
    caller: str
    action: str
    hosts: list[str]
    origin: Origin | None
    """None if a gateway of an earlier release asked."""
    sheet: Sheet
    answer: str | None = None
    answered_by: str | None = None
    reason: str = ""
    """For a no, in the person's words."""
    expires: float | None = None
    """Set while it waits for an answer."""


_IS_WAITING = "approval.state = 'waiting' AND approval.expires >= ?"


class Questions:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._days = days

    def save(self, asked: Asked) -> None:
        """A question that is asked again stays as it was first shown."""
        self._database.change(
            "INSERT INTO question (id, at, run, caller, action, hosts, origin, sheet) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET origin = excluded.origin",
            *(asked.id, asked.at, asked.run, asked.caller, asked.action, json.dumps(asked.hosts)),
            *(json.dumps(asked.origin and asdict(asked.origin)), asked.sheet.model_dump_json()),
        )
        self._database.prune("question", self._days)

    def record_answer(self, question: str, answer: str, by: str, reason: str) -> None:
        sql = "UPDATE question SET answer = ?, answered_by = ?, reason = ? WHERE id = ?"
        self._database.change(sql, answer, by, reason, question)

    def get(self, question: str) -> Asked | None:
        waiting = self._database.run(
            f"SELECT expires FROM approval WHERE id = ? AND {_IS_WAITING}", question, time.time()
        )
        expires = waiting[0]["expires"] if waiting else None
        for row in map(dict, self._database.run("SELECT * FROM question WHERE id = ?", question)):
            origin, sheet = json.loads(row["origin"]), Sheet.model_validate_json(row["sheet"])
            row |= {"hosts": json.loads(row["hosts"]), "origin": origin and Origin(**origin), "sheet": sheet}
            return Asked(**row, expires=expires)
        return self._of_earlier_release(question, expires)

    def count_waiting(self) -> int:
        [(count,)] = self._database.run(f"SELECT count(*) FROM approval WHERE {_IS_WAITING}", time.time())
        return int(count)

    def waiting(self, limit: int, offset: int) -> list[Asked]:
        """Newest first."""
        sql = f"SELECT id FROM approval WHERE {_IS_WAITING} ORDER BY rowid DESC LIMIT ? OFFSET ?"
        found = [self.get(question) for (question,) in self._database.run(sql, time.time(), limit, offset)]
        return [asked for asked in found if asked and asked.expires]

    def presence(self, gateway: str) -> Claim | None:
        """A gateway holds this from its first question until it ends."""
        return Claim.take(self._database.claim_folder, gateway)

    def is_present(self, origin: Origin) -> bool:
        return Claim.is_held(self._database.claim_folder, origin.gateway)

    def _of_earlier_release(self, question: str, expires: float | None) -> Asked | None:
        run = "(SELECT run FROM event WHERE kind = 'asked' AND detail = approval.id ORDER BY id DESC)"
        for at, caller, plan, run_id in self._database.run(
            f"SELECT at, caller, plan, {run} FROM approval WHERE id = ?", question
        ):
            heading, _, rest = plan.partition("\n")
            sheet = Sheet(heading=heading, arguments=[rest])
            return Asked(question, at, run_id, caller, heading.partition(" ")[0], [], None, sheet, expires=expires)
        return None
