"""Holding a call until a person has approved exactly that call and that plan."""

import hashlib
import shlex
from collections.abc import Callable
from typing import Any

from opsgate.model.errors import ApprovalRequired, Denied
from opsgate.model.results import Result, to_json
from opsgate.output.masking import Masker
from opsgate.output.paging import dumps
from opsgate.output.rendering import one_line
from opsgate.output.reply import Question
from opsgate.pipeline.call import Call
from opsgate.safety.policy import LOCAL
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
    request: Request, call: Call, basis: Any, describe: Callable[[], str], plan: Result | None, *, spend: bool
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
    who = "" if call.caller == LOCAL else f" (asked for by {call.caller.name})"
    text = f"{request.action.full_name}{_short_arguments(request, call.masker)}{who}\n{describe()}"
    question = await state.write(state.approvals.ask, key, call.caller.name, text)
    call.entry.approval = question.id
    raise Waiting(question, call, plan)


def _short_arguments(request: Request, masker: Masker) -> str:
    """A reminder of what was asked. The plan says the rest."""
    masked = to_json(masker.value(request.given()))
    words = [f" {name}={value if isinstance(value, str) else dumps(value)}" for name, value in masked.items()]
    return one_line("".join(word for word in words if len(word) <= 100))
