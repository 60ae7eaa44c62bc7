"""A gateway as an MCP server, on any transport."""

from collections.abc import Callable
from itertools import count

import mcp_types as t
from mcp.server import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from opsgate.actions.reply import Reply
from opsgate.gateway import Gateway
from opsgate.safety.policy import LOCAL, Caller
from opsgate.server import asking
from opsgate.version import __version__

INSTRUCTIONS = (
    "opsgate does git (hug), Python projects (uv), and Docker and SSH hosts (flux, scout). "
    "Every change is planned first: dry_run=true shows the plan, and a risky one waits for the user. "
    "A change that returns `undo: ID` is taken back by gateway's undo apply. "
    "action=help explains any tool. Secrets appear as [masked]."
)

MAX_QUESTIONS = 3
"""A plan that keeps changing while a person reads it is not put to them for ever."""


def build_server(gateway: Gateway, who: Callable[[], Caller] = lambda: LOCAL) -> Server[object]:
    async def list_tools(request: asking.Request, params: t.PaginatedRequestParams | None) -> t.ListToolsResult:
        return t.ListToolsResult(
            tools=[
                t.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.schema,
                    annotations=t.ToolAnnotations(read_only_hint=tool.read_only, destructive_hint=tool.destructive),
                )
                for tool in gateway.tools(who())
            ]
        )

    async def call_tool(
        request: asking.Request, params: t.CallToolRequestParams
    ) -> t.CallToolResult | t.InputRequiredResult:
        steps = count(1)

        async def progress(message: str) -> None:
            await request.session.report_progress(next(steps), None, message)

        async def call() -> Reply:
            return await gateway.call(params.name, params.arguments, caller=who(), progress=progress, wait=False)

        may_ask = asking.can_ask(request)
        if params.request_state:
            may_ask &= asking.record(gateway, params.request_state, (params.input_responses or {}).get("ok"))
        reply = await call()
        for _ in range(MAX_QUESTIONS):
            if reply.question is None or not may_ask:
                break
            if asking.asks_by_reply(request):
                return asking.as_result(reply.question)
            if not asking.record(gateway, reply.question.id, await asking.ask_now(request, reply.question)):
                break
            reply = await call()
        return _result(reply)

    server: Server[object] = Server(
        "opsgate", version=__version__, instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience="opsgate"))
    return server


def _result(reply: Reply) -> t.CallToolResult:
    # Given structured content, some clients drop the text, so it is sent only when JSON was asked for.
    return t.CallToolResult(
        content=[t.TextContent(type="text", text=reply.text)],
        structured_content=reply.data if reply.as_json else None,
        is_error=reply.is_error,
    )
