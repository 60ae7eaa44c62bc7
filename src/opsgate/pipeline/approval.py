"""Holding a call until a person has approved exactly that call and that plan."""

import hashlib
import shlex
from collections.abc import Awaitable, Callable
from typing import Any

from opsgate.model.errors import ApprovalRequired, Denied
from opsgate.model.results import Result, to_json
from opsgate.output.paging import dumps
from opsgate.output.reply import Question
from opsgate.pipeline.call import Call
from opsgate.pipeline.questions import Wording
from opsgate.tools.handler import Request


class Waiting(ApprovalRequired):
    def __init__(self, question: Question, call: Call, plan: Result | None) -> None:
        path = call.services.config.path
        config = f" --config {shlex.quote(str(path))}" if path else ""
        super().__init__(
            f"{call.entry.action} needs a person's approval. Nothing was changed.",
            f"Ask the user to run `opsgate approve {question.id}{config}` in a terminal, then repeat this same call.",
            result=plan,
        )
        self.question = question


async def require_approval(
    request: Request,
    call: Call,
    basis: Any,
    describe: Callable[[Wording], Awaitable[str]],
    plan: Result | None,
    *,
    spend: bool,
) -> None:
    """Return only if this caller, action, arguments and `basis` were approved. `spend` uses the approval up."""
    state = call.services.state
    bound = [call.caller.name, request.action.full_name, to_json(request.params), basis]
    key = hashlib.sha256(dumps(bound).encode(errors="replace")).hexdigest()
    if found := await state.read(state.approvals.look, key):
        approval, answer = found
        call.entry.approval = approval
        if answer == "refused":
            await state.write(state.approvals.spend, approval)
            raise Denied(
                f"The user declined {call.entry.action}. Nothing was changed.", "Ask them what they want instead."
            )
        if answer == "standing" or not spend or await state.write(state.approvals.spend, approval):
            return
    wording = Wording(request, call)
    text = f"{wording.heading()}\n{await describe(wording)}"
    question = await state.write(state.approvals.ask, key, call.caller.name, text)
    call.entry.approval = question.id
    raise Waiting(question, call, plan)
