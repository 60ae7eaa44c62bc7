"""The least that an MCP server on the official SDK can be: one tool that does nothing."""

import asyncio
from typing import Any

import mcp_types as t
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def list_tools(request: Any, params: Any) -> t.ListToolsResult:
    hints = t.ToolAnnotations(read_only_hint=True)
    return t.ListToolsResult(tools=[t.Tool(name="noop", input_schema={"type": "object"}, annotations=hints)])


async def call_tool(request: Any, params: Any) -> t.CallToolResult:
    return t.CallToolResult(content=[t.TextContent(type="text", text="ok")])


async def main() -> None:
    server = Server("bare", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
