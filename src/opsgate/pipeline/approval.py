"""Holding a call until a person has approved exactly that call and that plan."""

import hashlib
import shlex
from collections.abc import Callable
from typing import Any

from opsgate.model.errors import ApprovalRequired, Denied
from opsgate.model.results import Result, to_json
from opsgate.output.paging import dumps
from opsgate.output.rendering import one_line
from opsgate.output.reply import Question
from opsgate.pipeline.context import Context
from opsgate.safety.policy import LOCAL
from opsgate.tools.handler import Request


class Waiting(ApprovalRequired):
    def __init__(self, question: Question, context: Context, plan: Result | None) -> None:
        config = f" --config {shlex.quote(str(context.config.path))}" if context.config.path else ""
        super().__init__(
            f"{context.entry.action} needs a person's approval. Nothing was changed.",
            f"Ask the user to run `opsgate approve {question.id}{config}` in a terminal, then repeat this same call.",
            result=plan,
        )
        self.question = question


def require_approval(
    request: Request, context: Context, basis: Any, describe: Callable[[], str], plan: Result | None, *, spend: bool
) -> None:
    """Return only if this caller, action, arguments and `basis` were approved. `spend` uses the approval up."""
    approvals = context.gateway.state.approvals
    bound = [context.caller.name, request.action.full_name, to_json(request.params), basis]
    key = hashlib.sha256(dumps(bound).encode(errors="replace")).hexdigest()
    if found := approvals.look(key):
        context.entry.approval, answer = found
        if answer == "refused":
            approvals.spend(found[0])
            raise Denied(
                f"The user declined {context.entry.action}. Nothing was changed.", "Ask them what they want instead."
            )
        if answer == "standing" or not spend or approvals.spend(found[0]):
            return
    who = "" if context.caller == LOCAL else f" (asked for by {context.caller.name})"
    text = f"{request.action.full_name}{_arguments(request, context)}{who}\n{describe()}"
    question = approvals.ask(key, context.caller.name, text)
    context.entry.approval = question.id
    raise Waiting(question, context, plan)


def _arguments(request: Request, context: Context) -> str:
    """The short ones, as a reminder of what was asked. The plan says the rest."""
    given = request.given()
    masked = to_json(context.gateway.masker.value(given))
    words = [f" {name}={value if isinstance(value, str) else dumps(value)}" for name, value in masked.items()]
    return one_line("".join(word for word in words if len(word) <= 100))
