"""Putting a plan to a person through MCP elicitation, on old and new protocol versions."""

from contextlib import suppress
from typing import Any

import mcp_types as t
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from opsgate.gateway import Gateway
from opsgate.model.errors import InvalidInput, NotFound
from opsgate.output.reply import Question
from opsgate.pipeline.answers import CLIENT
from opsgate.safety.policy import Caller
from opsgate.state.approvals import Answer

Request = ServerRequestContext[Any, Any]

MAX_CHARACTERS = 8000


def can_ask(request: Request) -> bool:
    capabilities = request.session.client_capabilities
    asking = capabilities.elicitation if capabilities else None
    return asking is not None and (asking.form is not None or asking.url is None)


def asks_by_reply(request: Request) -> bool:
    """A new client takes the question as the call's result, and calls again with the answer."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def as_result(question: Question, arrived: float) -> t.InputRequiredResult:
    ask = t.ElicitRequest(
        params=t.ElicitRequestFormParams(message=_message(question), requested_schema=_form(question))
    )
    return t.InputRequiredResult(input_requests={"ok": ask}, request_state=f"{question.id} {arrived}")


def read_state(request_state: str) -> tuple[str, float]:
    """The question's id, and when its call first arrived. The SDK has checked that this came from `as_result`."""
    question, _, arrived = request_state.partition(" ")
    return question, float(arrived)


async def ask_now(gateway: Gateway, caller: Caller, request: Request, question: Question) -> bool:
    """Ask, and `record` the answer."""
    try:
        form = _form(question)
        answer = await request.session.elicit_form(_message(question), form, related_request_id=request.request_id)
    except MCPError:
        return False
    return await record(gateway, caller, question.id, answer)


async def record(gateway: Gateway, caller: Caller, question: str, given: object) -> bool:
    """False if no person gave a yes or a no that counts, which leaves the plan waiting for its owner."""
    await gateway.services.refresh()
    if not (answer := answer_in(given)) or not gateway.services.takes_yes_from(caller):
        return False
    state = gateway.state
    with suppress(NotFound):  # already answered: by `opsgate approve`, or this is a replay
        try:
            await state.write(state.approvals.answer, question, answer, CLIENT)
        except InvalidInput:  # a grant that was not offered
            await state.write(state.approvals.answer, question, "once", CLIENT)
    return True


def answer_in(given: object) -> Answer | None:
    if not isinstance(given, t.ElicitResult):
        return None
    content = (given.content if given.action == "accept" else None) or {}
    if content.get("ok") is True:
        return "grant" if content.get("grant") is True else "standing" if content.get("remember") is True else "once"
    return "refused" if content.get("ok") is False or given.action == "decline" else None


def _form(question: Question) -> dict[str, Any]:
    """`ok` is required and checked, because a client may accept with empty content without asking anyone."""
    boxes: dict[str, dict[str, Any]] = {
        "ok": {"type": "boolean", "title": "Go ahead"},
        "remember": {"type": "boolean", "title": "Allow this same call for 30 minutes", "default": False},
    }
    if question.grant:
        boxes["grant"] = {"type": "boolean", "title": question.grant, "default": False}
    return {"type": "object", "properties": boxes, "required": ["ok"]}


def _message(question: Question) -> str:
    if len(question.text) <= MAX_CHARACTERS:
        return question.text
    rest = f"[{len(question.text) - MAX_CHARACTERS} more characters. `opsgate approve {question.id}` shows them all.]"
    return f"{question.text[:MAX_CHARACTERS]}\n{rest}"
