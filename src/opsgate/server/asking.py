"""Putting a plan to a person through MCP elicitation, on old and new protocol versions."""

from contextlib import suppress
from typing import Any

import mcp_types as t
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from opsgate.gateway import Gateway
from opsgate.model.errors import NotFound
from opsgate.output.reply import Question

Request = ServerRequestContext[Any, Any]

MAX_CHARACTERS = 8000

# `ok` is required and checked, because a client may accept with empty content without asking anyone.
FORM = {
    "type": "object",
    "properties": {
        "ok": {"type": "boolean", "title": "Go ahead"},
        "remember": {"type": "boolean", "title": "Allow this same call for 30 minutes", "default": False},
    },
    "required": ["ok"],
}


def can_ask(request: Request) -> bool:
    capabilities = request.session.client_capabilities
    asking = capabilities.elicitation if capabilities else None
    return asking is not None and (asking.form is not None or asking.url is None)


def asks_by_reply(request: Request) -> bool:
    """A new client takes the question as the call's result, and calls again with the answer."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def as_result(question: Question) -> t.InputRequiredResult:
    ask = t.ElicitRequest(params=t.ElicitRequestFormParams(message=_message(question), requested_schema=FORM))
    return t.InputRequiredResult(input_requests={"ok": ask}, request_state=question.id)


async def ask_now(request: Request, question: Question) -> t.ElicitResult | None:
    with suppress(MCPError):
        return await request.session.elicit_form(_message(question), FORM, related_request_id=request.request_id)
    return None


async def record(gateway: Gateway, question: str, answer: object) -> bool:
    """False if no person gave a yes or a no, which leaves the plan waiting for `opsgate approve`."""
    if not isinstance(answer, t.ElicitResult):
        return False
    content = (answer.content if answer.action == "accept" else None) or {}
    with suppress(NotFound):  # already answered: by `opsgate approve`, or this is a replay
        if content.get("ok") is True:
            await gateway.state.write(gateway.approve, question, standing=content.get("remember") is True)
        elif content.get("ok") is False or answer.action == "decline":
            await gateway.state.write(gateway.refuse, question)
        else:
            return False
    return True


def _message(question: Question) -> str:
    if len(question.text) <= MAX_CHARACTERS:
        return question.text
    rest = f"[{len(question.text) - MAX_CHARACTERS} more characters. `opsgate approve {question.id}` shows them all.]"
    return f"{question.text[:MAX_CHARACTERS]}\n{rest}"
