"""One MCP request as a call of the gateway: its progress, and its plan put to a person."""

import asyncio
from collections.abc import Mapping
from itertools import count
from typing import Any

import mcp_types as t

from opsgate.gateway import Gateway
from opsgate.model.errors import Unreachable
from opsgate.output.reply import Reply
from opsgate.safety.policy import Caller
from opsgate.server import asking

MAX_QUESTIONS = 3
"""A plan that keeps changing while a person reads it is not put to them for ever."""

WHOLE_BYTES = 2**26

Params = t.CallToolRequestParams | t.ReadResourceRequestParams | t.GetPromptRequestParams


async def answer(
    gateway: Gateway, caller: Caller, request: asking.Request, params: Params, tool: str, arguments: Mapping[str, Any]
) -> Reply | t.InputRequiredResult:
    """Only a tool's answer is cut to a page or goes on as a job, since only a model could ask for the rest."""
    whole = not isinstance(params, t.CallToolRequestParams)
    steps = count(1)

    async def progress(message: str) -> None:
        await request.session.report_progress(next(steps), None, message)

    async def call() -> Reply:
        try:
            return await gateway.call(
                tool, arguments, caller=caller, progress=progress, wait=whole, page_bytes=WHOLE_BYTES if whole else None
            )
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return Reply(
                error=Unreachable("The gateway is stopping, and ended this call.", "Try again soon.").problem()
            )

    may_ask = asking.can_ask(request)
    if params.request_state:
        may_ask &= await asking.record(gateway, params.request_state, (params.input_responses or {}).get("ok"))
    reply = await call()
    for _ in range(MAX_QUESTIONS):
        if reply.question is None or not may_ask:
            break
        if asking.asks_by_reply(request):
            return asking.as_result(reply.question)
        if not await asking.record(gateway, reply.question.id, await asking.ask_now(request, reply.question)):
            break
        reply = await call()
    return reply
