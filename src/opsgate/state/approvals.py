"""Plans that wait for a person, and their answers."""

import json
import time
from typing import Literal

from opsgate.model.errors import InvalidInput, NotFound
from opsgate.output.reply import Question
from opsgate.safety.policy import SCHEDULE_PREFIX
from opsgate.state.database import Database, new_id
from opsgate.state.grants import Grants, Terms
from opsgate.state.questions import Questions
from opsgate.state.runs import RunRecord, RunState, RunStore

ONCE_SECONDS = 600
STANDING_SECONDS = 1800
WAITING_SECONDS = 3600
SCHEDULED_SECONDS = 86_400

Answer = Literal["once", "standing", "grant", "refused"]
Standing = Literal["waiting", "once", "standing", "refused"]


class Approvals:
    """A `key` stands for one caller, action, set of arguments and plan."""

    def __init__(self, database: Database, runs: RunStore, grants: Grants, questions: Questions) -> None:
        self._database = database
        self._runs = runs
        self._grants = grants
        self._questions = questions

    def ask(self, key: str, caller: str, plan: str) -> str:
        """The question's id, which is the same for as long as that key has one."""
        now, seconds = time.time(), SCHEDULED_SECONDS if caller.startswith(SCHEDULE_PREFIX) else WAITING_SECONDS
        self._database.change("DELETE FROM approval WHERE expires < ?", now)
        self._database.change(
            "INSERT OR IGNORE INTO approval VALUES (?, ?, ?, ?, ?, ?, 'waiting')",
            *(new_id("a"), key, now, now + seconds, caller, plan),
        )
        [(question,)] = self._database.run("SELECT id FROM approval WHERE key = ?", key)
        return str(question)

    def waiting(self) -> list[Question]:
        self._runs.sweep()
        rows = self._database.run(
            "SELECT id, plan FROM approval WHERE state = 'waiting' AND expires >= ? ORDER BY at", time.time()
        )
        asked = {run.question: question_of(run) for run in self._runs.unended()}
        return [Question(id_, plan, asked[id_].grant if id_ in asked else "") for id_, plan in rows]

    def answer(self, approval: str, answer: Answer, approver: str, reason: str = "") -> None:
        """Each question takes one answer, so a replayed answer approves nothing. `approver` says whose it is."""

        def write() -> None:
            now, run = time.time(), self._runs.asking(approval)
            changed = self._database.change(
                "UPDATE approval SET state = ?, expires = ? WHERE id = ? AND state = 'waiting' AND expires >= ?",
                "once" if answer == "grant" else answer,
                *(now + (STANDING_SECONDS if answer == "standing" else ONCE_SECONDS), approval, now),
            )
            if not changed.rowcount:
                message = f"No plan {approval} is waiting: it was answered or withdrawn, or has expired."
                raise NotFound(message, "Make the call again.")
            if answer == "grant":
                if not (run and run.offer):
                    raise InvalidInput(f"No grant can cover the plan {approval}.", "Approve it once instead.")
                self._grants.give(Terms(**json.loads(run.offer)))
            self._questions.record_answer(approval, answer, approver, reason)
            if run:
                self._runs.update(run.id, answered=now, approver=run.approver if answer == "refused" else approver)
                self._runs.announce(run.id, "answered", answer)
                if answer == "refused" and not run.started:
                    self._runs.end(run.id, "declined")

        self._database.atomically(write)

    def look(self, key: str) -> tuple[str, Standing] | None:
        rows = self._database.run("SELECT id, state FROM approval WHERE key = ? AND expires >= ?", key, time.time())
        return (rows[0]["id"], rows[0]["state"]) if rows else None

    def standing(self, approval: str) -> Standing | None:
        """None once it has been spent or withdrawn, or has expired."""
        rows = self._database.run("SELECT state FROM approval WHERE id = ? AND expires >= ?", approval, time.time())
        return rows[0]["state"] if rows else None

    def spend(self, approval: str) -> bool:
        """False if another call got there first."""
        return bool(self._database.change("DELETE FROM approval WHERE id = ?", approval).rowcount)

    def start_afresh(self, caller: str) -> None:
        """This caller's next call is a new one: it takes neither an earlier run's result nor an earlier no."""
        self._database.change("DELETE FROM approval WHERE caller = ? AND state = 'refused'", caller)
        self._runs.deliver_all(caller)

    def withdraw(self, approval: str, ending: RunState = "cancelled") -> None:
        """Take a question back, unless it has been answered."""
        run = self._runs.asking(approval)

        def write() -> None:
            gone = self._database.change("DELETE FROM approval WHERE id = ? AND state = 'waiting'", approval).rowcount
            if gone and run and run.started:
                self._runs.update(run.id, state="running")
            elif gone and run:
                self._runs.end(run.id, ending)

        self._database.atomically(write)


def question_of(run: RunRecord) -> Question:
    return Question(run.question or "", run.plan, json.loads(run.offer)["text"] if run.offer else "")
