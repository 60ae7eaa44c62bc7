"""A change's run, as the call that works on it keeps it up to date.

A call takes the run's claim before it plans. Any repeat of the call meanwhile only waits for the result, so nothing
is applied twice, and nothing is planned on a state that is half changed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from opsgate.hosts.detached import Detached
from opsgate.model.errors import ApprovalRequired, Denied, OpsError, log
from opsgate.model.results import to_json
from opsgate.output.paging import dumps
from opsgate.output.reply import Reply
from opsgate.pipeline.answers import CLIENT, AnswerWatch
from opsgate.pipeline.jobs import Job, still_running
from opsgate.pipeline.recall import Part, recalled, state_after, stored
from opsgate.state.audit import AuditEntry
from opsgate.state.database import new_id
from opsgate.state.locks import Claim
from opsgate.state.runs import RunRecord, RunState
from opsgate.state.store import State

JOIN_POLL_SECONDS = 0.05
REPORT_SECONDS = 0.5
"""How often a running change stores its output, and looks whether another process has asked it to stop."""


async def declined(state: State, what: str, question: str | None, *, is_step: bool = False) -> Denied:
    asked = await state.read(state.questions.get, question or "")
    message = f"The user declined {what}." + ("" if is_step else " Nothing was changed.")
    if asked and asked.reason:
        return Denied(f"{message} Their reason: {asked.reason}", "Go by that reason.")
    hint = "Ask them what they want instead."
    if asked and asked.answered_by == CLIENT:
        hint += (
            " A client that runs unattended may decline by itself, with nobody asked. With `approvals: owner` in "
            "opsgate's config, the user answers in its console or with `opsgate approve` instead."
        )
    return Denied(message, hint)


class Joined(Exception):
    """Another call has done this one's work."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class Run:
    def __init__(self, state: State, answers: AnswerWatch, job: Job) -> None:
        self.undo = new_id("u")
        self.title = ""
        self.approver = "policy"
        self.undone: str | None = None
        """The undo that this call applies, whole."""
        self.detached: list[Detached] = []
        self.continues: str | None = None
        """The run whose question this request brings the answer to. It can then start no other."""
        self.is_resumed = False
        """If so, no request is behind it. Should its gateway stop before it begins, its yes is left for another."""
        self.parts: list[Part] = []
        self.has_steps = False
        self.is_half_done = False
        """Set when it is stopped between steps, and leaves some of them standing."""
        self._state = state
        self._answers = answers
        self._job = job
        self._key = ""
        self._request: tuple[str, Mapping[str, Any]] = ("", {})
        self._claim: Claim | None = None
        self._question: str | None = None
        self._stop_requests = 0
        self._reporting: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        """Whether the call is a change, and no dry run."""
        return bool(self._key or self._claim)

    @property
    def has_asked(self) -> bool:
        return self._question is not None

    async def open(
        self, key: str, request: tuple[str, Mapping[str, Any]], collect: Callable[[str], Awaitable[object]]
    ) -> None:
        """Take over the run that an earlier call like this one left waiting. Raises `Joined` if it has gone ahead."""
        state, self._key, self._request = self._state, key, request
        if self.continues:
            await self._take_or_join(self.continues)
            if self._claim is None:
                raise await self._why_over(self.continues)
        elif self._claim is None:
            earlier = await state.read(state.runs.joinable, key)
            if earlier and earlier.detached:  # which may have ended long ago
                await collect(earlier.id)
                earlier = await state.read(state.runs.joinable, key)
            if earlier:
                await self._take_or_join(earlier.id)

    async def take(self, run: str) -> RunRecord | None:
        """Become that run's call, if it waits to start and nobody else is at work on it."""
        runs = self._state.runs

        def take() -> tuple[Claim, RunRecord] | None:
            if claim := runs.claim(run):
                record = runs.get(run)
                if record and not record.started and not record.ended:
                    return claim, record
                claim.release()
            return None

        if not (taken := await self._state.read(take)):
            return None
        if self._claim:
            self._claim.release()
        self._claim, record = taken
        self._job.id, self._job.is_recorded, self._question = run, True, record.question
        if self._key and not record.key:  # a question from the first release, which kept no arguments
            await self.update(key=self._key, request=dumps(to_json(self._request)))
        return record

    async def use_question(self, question: str) -> None:
        """The call's plan turns out to be the one in that question."""
        if question != self._question and not self._job.applying:
            if other := await self._state.read(self._state.runs.asking, question):
                await self._take_or_join(other.id)
            self.approver = f"the answer to {question}"

    def wait_for(self, question: str, plan: str, *, hosts: list[str], effects: list[str], offer: str | None) -> None:
        """It takes the place of any question that the run asked before. Call it in the transaction that asks."""
        state, job = self._state, self._job
        if question == self._question:
            if offer:
                state.runs.update(job.id, offer=offer)
        elif other := state.runs.asking(question):  # the same call, made at the same moment
            self._let_go()
            job.id, job.is_recorded = other.id, True
        else:
            self._drop_question()
            shown = {} if job.applying else {"hosts": hosts, "effects": effects, "approver": None}
            self._save(state="waiting", question=question, plan=plan, offer=offer, answered=None, **shown)
            state.runs.announce(job.id, "asked", question)
            self._question = question

    async def answer_to(self, question: str) -> str | None:
        """Between two steps: wait for a person. None if the question expires or is withdrawn."""
        state, job = self._state, self._job
        job.is_idle = True
        try:
            async with job.stoppable():
                while (answer := await state.read(state.approvals.standing, question)) == "waiting":
                    await asyncio.sleep(JOIN_POLL_SECONDS * 4)
        finally:
            job.is_idle = False
            await state.write(state.approvals.withdraw, question)
            await self.update(state="running")
        return answer

    async def begin(self, entry: AuditEntry, effects: list[str]) -> None:
        """No change starts without its record and its audit row."""
        state, job = self._state, self._job
        is_first, job.applying = not job.applying, True

        def write() -> None:
            state.audit.save(entry)
            if not is_first:
                return
            columns: dict[str, Any] = {"hosts": entry.hosts, "effects": effects, "audit": entry.id}
            if entry.approval is None or entry.approval != self._question:
                self._drop_question()
                columns |= {"approver": self.approver}
            self._save(state="running", started=time.time(), **columns)
            state.runs.announce(job.id, "started")

        await state.write(state.database.atomically, write)
        self._reporting = self._reporting or asyncio.create_task(self._report())

    async def heed_stop_requests(self) -> None:
        """The first lets a change end soundly; whoever asked stops its detached commands. A second cuts it short."""
        count = await self._state.read(self._state.runs.stop_requests, self._job.id)
        if count > self._stop_requests and (count > 1 or not self.detached):
            self._stop_requests = count
            self._job.stop()
            if count > 1:
                self._job.task.cancel()

    async def update(self, **columns: Any) -> None:
        await self._state.write(self._state.runs.update, self._job.id, **columns)

    async def set_detached(self, commands: list[Detached]) -> None:
        self.detached = commands
        await self.update(detached=[asdict(command) for command in commands])

    def ending(self, reply: Reply | None, entry: AuditEntry) -> Callable[[], None]:
        """What to write now that the call is over. No reply means that its task was cancelled."""
        if self._reporting:
            self._reporting.cancel()
        if self.detached:
            entry.outcome = "started"
        return partial(self._write_end, reply, entry.undo, self._job.is_awaited)

    def release(self) -> None:
        """Once the end has been written, or could not be."""
        if self._claim:
            self._claim.release()

    def _write_end(self, reply: Reply | None, undo: str | None, is_awaited: bool) -> None:
        runs, job = self._state.runs, self._job
        if reply is None and self.is_resumed and not job.applying:
            return
        if self._claim and self.detached:
            runs.update(job.id, output=job.shown_output())
        elif self._claim and not (reply and reply.question):
            if reply is None:
                self._drop_question()
            result = {"answer": stored(reply, self.parts), "undo": undo, "delivered": is_awaited} if reply else {}
            runs.end(job.id, self._state_after(reply), output=job.shown_output(), **result)
        if self._key and reply and not (reply.error or self.detached or job.only_watches):
            runs.settle(self._key, self.undone)

    def _state_after(self, reply: Reply | None) -> RunState:
        if reply is None:
            return "interrupted" if self._job.applying else "cancelled"
        return "interrupted" if self.is_half_done and not self._stop_requests else state_after(reply)

    def _save(self, **columns: Any) -> None:
        runs, job = self._state.runs, self._job
        if self._claim:
            runs.update(job.id, **columns)
            return
        request = dumps(to_json(self._request))
        runs.add(job.id, job.caller, job.action, key=self._key, title=self.title, request=request, **columns)
        self._claim, job.is_recorded = runs.claim(job.id), True

    def _drop_question(self) -> None:
        """A standing yes is for any number of calls, and stays."""
        if self._question and self._state.approvals.standing(self._question) != "standing":
            self._state.approvals.spend(self._question)

    def _let_go(self) -> None:
        if self._claim:
            self._drop_question()
            self._state.runs.end(self._job.id, "cancelled")
            self._claim.release()
            self._claim = None

    async def _take_or_join(self, run: str) -> None:
        state, job = self._state, self._job
        if await self.take(run):
            return
        own = job.id, job.is_recorded
        job.id, job.is_recorded, job.only_watches = run, True, True
        while (record := await state.run(run)) and not (reply := await self._reply_of(record)):
            if record.ended:
                break
            if not record.started and await self.take(run):
                job.only_watches = False
                return
            await asyncio.sleep(JOIN_POLL_SECONDS)
        if record and reply:
            note = f"This call joined the run {run}, which the same call had started. Nothing ran twice."
            note += " The next such call is a new one." if record.ended else ""
            raise Joined(reply if self.continues else replace(reply, notes=[*reply.notes, note]))
        (job.id, job.is_recorded), job.only_watches = own, False

    async def _why_over(self, run: str) -> Denied:
        record = await self._state.run(run)
        if record and record.state == "declined":
            await self._state.write(self._state.approvals.spend, record.question or "")
            return await declined(self._state, record.action, record.question)
        return Denied("Its question was withdrawn or has expired. Nothing was changed.", "Make the call again.")

    async def _reply_of(self, record: RunRecord) -> Reply | None:
        if reply := recalled(record):
            if self._job.is_awaited:
                await self._state.write(self._state.runs.update, record.id, delivered=True)
            return reply
        if record.started and record.state == "waiting" and not record.answered:
            question = self._answers.question_of(record)
            hint = self._answers.hint(question.id, is_watched=True)
            problem = ApprovalRequired(f"A step of {record.action} needs a person's approval.", hint).problem()
            return Reply(error=problem, job=record.id, question=question)
        return still_running(record.id) if record.detached else None

    async def _report(self) -> None:
        job, written = self._job, b""
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            try:
                if job.output != written:
                    written = bytes(job.output)
                    await self.update(output=await asyncio.to_thread(job.shown_output))
                await self.heed_stop_requests()
            except OpsError as error:
                log.warning("the run %s could not be brought up to date: %s", job.id, error.message)
