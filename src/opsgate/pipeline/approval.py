"""Holding a call until a person has approved exactly that call and that plan."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

from opsgate.model.errors import ApprovalRequired
from opsgate.model.results import Result, to_json
from opsgate.output.paging import dumps
from opsgate.output.reply import Question
from opsgate.output.sheets import Sheet
from opsgate.pipeline.call import Call
from opsgate.pipeline.questions import Wording
from opsgate.pipeline.runs import declined
from opsgate.state.grants import Terms
from opsgate.state.questions import Asked
from opsgate.tools.handler import Request

CHANGED = "The plan has changed since this call last asked, and nothing was applied. This is the new one."


class Waiting(ApprovalRequired):
    def __init__(self, question: Question, call: Call, plan: Result | None) -> None:
        answers = call.services.answers
        hint = answers.hint(question.id, is_watched=bool(call.turn) or answers.expects(call.job.id))
        if call.turn:
            message = f"Step {call.turn.number} ({call.entry.action}) needs a person's approval. The run waits there."
        else:
            message = f"{call.entry.action} needs a person's approval. Nothing was changed."
            if answers.resume and call.run.is_open and not call.entry.action.startswith("gateway."):
                hint += " If several changes follow, send those as one gateway `run`, which asks once."
        super().__init__(message, hint, result=plan)
        self.question = question


@dataclass
class Matter:
    """What a person would be asked about."""

    basis: Any
    describe: Callable[[Wording], Awaitable[Sheet]]
    _: KW_ONLY
    plan: Result | None = None
    """What the caller is shown meanwhile."""
    effects: Sequence[str] = ()
    grant: Terms | None = None


async def require_approval(request: Request, call: Call, matter: Matter, *, spend: bool) -> None:
    """Return only if this caller, action, arguments and basis were approved. `spend` uses the approval up."""
    state, run = call.services.state, call.run
    bound = [call.caller.name, request.action.full_name, to_json(request.params), matter.basis]
    key = digest([*bound, call.job.id, call.turn.number] if call.turn else bound)
    if found := await state.read(state.approvals.look, key):
        approval, answer = found
        call.entry.approval = approval
        if answer == "refused":
            await state.write(state.approvals.spend, approval)
            raise await declined(state, call.entry.action, approval)
        if run.is_open:
            await run.use_question(approval)
        if answer == "standing":
            return
        if answer == "once" and (not spend or await state.write(state.approvals.spend, approval)):
            return
    lead = call.turn.lead if call.turn else CHANGED if run.has_asked and not found else ""
    raise Waiting(await _ask(request, call, matter, key, lead), call, matter.plan)


async def _ask(request: Request, call: Call, matter: Matter, key: str, lead: str) -> Question:
    services, wording = call.services, Wording(request, call)
    state, entry, sheet = services.state, call.entry, await matter.describe(wording)
    sheet.lead, sheet.action, sheet.heading = lead, entry.action, wording.heading()
    text, origin = sheet.text(), await services.answers.origin(list(call.config.roots))
    grant = matter.grant if services.offers_grants else None
    services.has_offered_grants |= bool(grant)
    effects, offer = masked_effects(matter.effects, call), dumps(asdict(grant)) if grant else None
    has_run, hosts = call.run.is_open, entry.hosts or list(call.context.machines)

    def write() -> str:
        question = state.approvals.ask(key, call.caller.name, text)
        if has_run:
            call.run.wait_for(question, text, hosts=entry.hosts, effects=effects, offer=offer)
        run = call.job.id if has_run else None
        state.questions.save(Asked(question, time.time(), run, call.caller.name, entry.action, hosts, origin, sheet))
        return question

    entry.approval = question = await state.write(state.database.atomically, write)
    if has_run:
        services.answers.untold.add(question)
        if not call.turn:
            services.answers.expect(call.job.id, call.caller)
    if not call.job.can_ask:
        services.notices.plan_waits(question)
    elif not call.job.is_awaited:
        services.notices.plan_waits(question, unless_shown=lambda: question not in services.answers.untold)
    return Question(question, text, grant.text if grant else "", services.answers.url(question))


def masked_effects(effects: Sequence[str], call: Call) -> list[str]:
    """Enough of them for a run's record to say what it is."""
    return [call.masker.text(effect)[:500] for effect in effects[:20]]


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode(errors="replace")).hexdigest()
