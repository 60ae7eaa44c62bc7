"""One MCP request as a call of the gateway: its progress, and its plan put to a person."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import mcp_types as t

from opsgate.gateway import Gateway
from opsgate.model.errors import Unreachable
from opsgate.output.reply import Question, Reply
from opsgate.pipeline.answers import CLIENT, POLL_SECONDS
from opsgate.pipeline.call import Call
from opsgate.pipeline.jobs import how_to_wait
from opsgate.pipeline.stages import run_call
from opsgate.safety.policy import Caller
from opsgate.server import asking
from opsgate.state.approvals import Answer
from opsgate.state.runs import RunRecord

MAX_QUESTIONS = 3
"""A plan that keeps changing while a person reads it is not put to them for ever. A run's own steps do not count."""

WHOLE_BYTES = 2**26

Params = t.CallToolRequestParams | t.ReadResourceRequestParams | t.GetPromptRequestParams


_open_questions: set[asyncio.Task[bool]] = set()
"""Those that a client still shows after their request has been answered."""


async def answer(
    gateway: Gateway, caller: Caller, request: asking.Request, params: Params, tool: str, arguments: Mapping[str, Any]
) -> Reply | t.InputRequiredResult:
    """Only a tool's answer is cut to a page or goes on as a job, since only a model could ask for the rest."""
    whole = not isinstance(params, t.CallToolRequestParams)
    clock = Clock(None if whole else gateway.config.file.limits.inline_seconds)
    steps = count(1)

    async def progress(message: str) -> None:
        await request.session.report_progress(next(steps), None, message)

    async def call(after: RunRecord | None = None) -> Reply:
        try:
            own, page_bytes = Call(gateway.services, caller, progress), WHOLE_BYTES if whole else None
            own.run.continues, own.job.can_ask = after.id if after else None, may_ask
            return await run_call(own, tool, arguments, seconds=clock.left(), page_bytes=page_bytes)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return Reply(
                error=Unreachable("The gateway is stopping, and ended this call.", "Try again soon.").problem()
            )

    await gateway.services.refresh()
    may_ask, run = gateway.services.takes_yes_from(caller) and asking.can_ask(request), None
    if params.request_state:
        question, arrived = asking.read_state(params.request_state)
        clock.go_on_from(arrived)
        given, run = (params.input_responses or {}).get("ok"), await gateway.state.run(question)
        may_ask &= await asking.record(gateway, caller, question, given)
        if run and _is_replay(run, asking.answer_in(given)):
            run = None
    reply = await call(run)
    asked = 0
    while reply.question and may_ask and asked < MAX_QUESTIONS:
        asked += 0 if reply.job else 1
        if asking.asks_by_reply(request):
            return asking.as_result(reply.question, clock.arrived)
        is_answered = await _ask(gateway, caller, request, reply, reply.question, clock)
        if is_answered is None:
            note = f"The user has been asked, and their yes is enough. To wait, call {how_to_wait(reply.question.id)}."
            return Reply(job=reply.question.id, notes=[note], as_json=reply.as_json)
        if not is_answered:
            break
        await gateway.services.refresh()
        reply = await call(await gateway.state.run(reply.question.id))
    if reply.question:
        gateway.services.notices.plan_waits(reply.question.id)
    return reply


def _is_replay(run: RunRecord, answer: Answer | None) -> bool:
    """A yes that has been used, sent again, is a new call, and is asked about anew. A run's steps might not be."""
    is_used = run.delivered and run.approver == CLIENT
    return is_used and answer == "once" and not run.action.startswith("gateway.")


@dataclass
class Clock:
    """How long the client will still wait for this request."""

    seconds: float | None
    arrived: float = field(default_factory=time.monotonic)

    def go_on_from(self, arrived: float) -> None:
        """A client that is still there long after the limit must time each round of a call by itself."""
        if self.seconds and self.arrived - arrived < self.seconds * 4 / 3:
            self.arrived = arrived

    def left(self) -> float | None:
        """Never quite nothing, so that a quick change is answered with its result."""
        return self.seconds and max(self.arrived + self.seconds - time.monotonic(), self.seconds / 20)


async def _ask(
    gateway: Gateway, caller: Caller, request: asking.Request, reply: Reply, question: Question, clock: Clock
) -> bool | None:
    """Whether a person answered, here or elsewhere. None if the client's time is up, and a run will take the answer."""
    state = gateway.state
    run, left = await state.read(state.runs.asking, question.id), clock.left()
    deadline = time.monotonic() + left if run and left else math.inf
    asked = asyncio.create_task(asking.ask_now(gateway, caller, request, question))
    try:
        while not asked.done() and time.monotonic() < deadline:
            await asyncio.wait([asked], timeout=min(POLL_SECONDS, deadline - time.monotonic()))
            now = await state.run(run.id) if run and not asked.done() else None
            if now and (now.answered or now.state != "waiting" or now.question != question.id):
                asked.cancel()
                return now.state not in ("cancelled", "expired")
    except asyncio.CancelledError:
        asked.cancel()
        if reply.error:  # the question is this call's own, and not one that `job.get` passes on
            await state.write(state.approvals.withdraw, question.id)
        raise
    if asked.done():
        return asked.result()
    _open_questions.add(asked)
    asked.add_done_callback(_open_questions.discard)
    return None
