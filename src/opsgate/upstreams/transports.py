"""The SDK's client transports, made to tell why they failed."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

import httpx2
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from opsgate.config.upstreams import UpstreamSettings

CONNECT_SECONDS = 10
MAX_EVENT_BYTES = 64 * 2**20


@asynccontextmanager
async def over_http(
    settings: UpstreamSettings, on_response: Callable[[httpx2.Response], Awaitable[None]]
) -> AsyncIterator[Any]:
    timeout, hooks = httpx2.Timeout(None, connect=CONNECT_SECONDS), {"response": [on_response]}
    async with (
        httpx2.AsyncClient(headers=settings.headers, timeout=timeout, event_hooks=hooks) as http,
        streamable_http_client(
            settings.url or "", http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(
    settings: UpstreamSettings, on_stderr: Callable[[str], None], on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """`on_stderr` gets each line, which could otherwise be neither masked nor used to explain an exit."""
    program = StdioServerParameters(
        command=settings.command or "", args=settings.args, env=settings.env, cwd=settings.cwd
    )
    reading, writing = os.pipe()
    with open(reading, "rb") as ours, open(writing, "w") as theirs:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: _Lines(on_stderr), ours)
        try:
            async with stdio_client(program, theirs) as (read, write):
                yield _Watched(read, on_exit), write
        finally:
            pipe.close()


class _Watched:
    """A read stream that reports its end. The SDK would show it only by failing the next request."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for message in self._stream:
            yield message
        self._on_end()

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Lines(asyncio.Protocol):
    LONGEST = 4000

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._begun = b""

    def data_received(self, data: bytes) -> None:
        *lines, begun = (self._begun + data).split(b"\n")
        self._begun = begun[: self.LONGEST]
        for line in filter(bytes.strip, lines):
            self._on_line(line[: self.LONGEST].decode(errors="replace").strip())
