"""One connection to another MCP server, from its start to its end."""

import asyncio
import logging
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Literal, Self, TextIO

import anyio
import httpx2
import mcp_types as t
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from opsgate.actions.errors import ConnectionLost, Failed, InvalidInput, OpsError, TimedOut, Unreachable
from opsgate.actions.jobs import Progress
from opsgate.config.upstreams import UpstreamSettings
from opsgate.upstreams.answers import Json
from opsgate.upstreams.handlers import GET_PROMPT, READ_RESOURCE
from opsgate.upstreams.pool import FIX, Catalog, SessionExpired
from opsgate.version import __version__

log = logging.getLogger("opsgate.upstream")

START_SECONDS = 120
"""Long enough for npx or uvx to fetch the server first."""
CONNECT_SECONDS = 10
CLOSE_SECONDS = 3
MAX_EVENT_BYTES = 64 * 2**20
MAX_PAGES = 100

_LIST_CHANGED = t.ToolListChangedNotification | t.PromptListChangedNotification | t.ResourceListChangedNotification


class Connection:
    """Starts when it is made. The SDK's client must be entered and left in one task, so it has a task of its own."""

    def __init__(self, name: str, settings: UpstreamSettings, offer: Callable[[Catalog], None]) -> None:
        self.state: Literal["starting", "running", "stopped", "failed"] = "starting"
        self.problem = ""
        self._name = name
        self._settings = settings
        self._offer = offer
        self._stderr: deque[str] = deque(maxlen=3)
        self._refusal = ""
        """The HTTP status of the last request, if it failed. The SDK does not pass it on."""
        self._settled = asyncio.Event()
        self._wake = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._task = asyncio.create_task(self._live())

    def on_closed(self, callback: Callable[[Self], None]) -> None:
        self._task.add_done_callback(lambda _: callback(self))

    async def settled(self, seconds: float) -> None:
        """Wait while it is starting, but no longer than this."""
        if self.state == "starting":
            with anyio.move_on_after(seconds):
                await self._settled.wait()

    async def request(self, method: str, params: Json, tell: Progress, seconds: float) -> Json:
        """Nothing is ever sent twice from here."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            steps = f"{progress:g}/{total:g}" if total else "" if message else f"{progress:g}"
            await tell(f"{steps} {message or ''}".strip())

        try:
            async with asyncio.timeout(seconds):
                if method == READ_RESOURCE:
                    return _json(await self._client.read_resource(params["uri"]))
                if method == GET_PROMPT:
                    return _json(await self._client.get_prompt(params["name"], params.get("arguments")))
                return _json(await self._client.call_tool(params["name"], params["arguments"], None, report))
        except (TimeoutError, RequestTimeoutError):
            hint = "It was told to stop. `limits.job_timeout` sets the time."
            raise TimedOut(f"The MCP server {self._name} did not answer within {seconds:g} s.", hint) from None
        except MCPError as error:
            raise self._failure(error) from error
        except ValidationError as error:
            raise Failed(f"The exchange with {self._name} is not valid MCP: {_first_issue(error)}") from error

    async def aclose(self) -> None:
        self._end("the gateway closed it", quiet=True)
        await asyncio.wait([self._task])

    def _failure(self, error: MCPError) -> OpsError:
        server = f"The MCP server {self._name}"
        if isinstance(error, SessionNotFoundError):
            self._end("it ended the session")
            return SessionExpired(f"{server} ended the session.", FIX)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            self._end(self._cause(error))
            return Unreachable(f"{server} cannot be reached: {self.problem}", FIX)
        if isinstance(error, ConnectionClosedError):
            message = f"{server} went away during the call: {self._cause(error)}."
            return ConnectionLost(message, "The call was not repeated. The next one starts the server again.")
        kind = InvalidInput if error.code == t.INVALID_PARAMS else Failed
        return kind(f"{server} refused the call: {self._cause(error)}")

    async def _live(self) -> None:
        identity = t.Implementation(name="opsgate", version=__version__)
        try:
            with self._scope:
                client = Client(
                    self._transport(),
                    client_info=identity,
                    message_handler=self._notice,
                    validate_tool_results=False,
                    cache=None,
                )
                async with client as self._client, anyio.create_task_group() as tasks:
                    tasks.start_soon(self._listen)
                    await self._serve()
                    tasks.cancel_scope.cancel()
        except Exception as error:
            self._end(self._cause(error))
        finally:
            self._end(f"it gave no answer within {START_SECONDS} s")

    async def _serve(self) -> None:
        self._offer(await self._catalog())
        if self.state == "starting":
            self.state, self._scope.deadline = "running", math.inf
            self._settled.set()
        while self.state == "running":
            await self._wake.wait()
            self._wake.clear()
            if self.state == "running":
                with suppress(MCPError):  # the last catalog stands
                    self._offer(await self._catalog())

    def _end(self, problem: str, *, quiet: bool = False) -> None:
        if self.state in ("stopped", "failed"):
            return
        was_running = self.state == "running"
        self.state, self.problem = "stopped" if was_running else "failed", problem
        self._scope.deadline = anyio.current_time() + (CLOSE_SECONDS if was_running else 0)
        self._settled.set()
        self._wake.set()
        if not quiet:
            log.info("%s %s: %s", self._name, self.state, problem)

    async def _catalog(self) -> Catalog:
        client, offers = self._client, self._client.server_capabilities
        catalog = Catalog(await _every(client.list_tools, "tools") if offers.tools else [])
        # Many servers declare these and then lack one of the methods.
        if offers.prompts:
            with suppress(MCPError):
                catalog.prompts = await _every(client.list_prompts, "prompts")
        if offers.resources:
            with suppress(MCPError):
                catalog.resources = await _every(client.list_resources, "resources")
            with suppress(MCPError):
                catalog.resource_templates = await _every(client.list_resource_templates, "resource_templates")
        return catalog

    async def _notice(self, message: object) -> None:
        """An old server says by itself that a list has changed."""
        if isinstance(message, _LIST_CHANGED):
            self._wake.set()

    async def _listen(self) -> None:
        """A new one must be asked to."""
        offers = self._client.server_capabilities
        changes = any(part and part.list_changed for part in (offers.tools, offers.prompts, offers.resources))
        while changes and self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            with suppress(MCPError, RuntimeError):
                async with self._client.listen(
                    tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
                ) as events:
                    self._wake.set()  # for what changed while nobody listened
                    async for _ in events:
                        self._wake.set()
            await asyncio.sleep(CONNECT_SECONDS)

    def _transport(self) -> AbstractAsyncContextManager[Any]:
        return self._over_http(self._settings.url) if self._settings.url else self._over_stdio()

    @asynccontextmanager
    async def _over_http(self, url: str) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""

        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        async with (
            httpx2.AsyncClient(
                headers=self._settings.headers, timeout=timeout, event_hooks={"response": [note]}
            ) as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        given = self._settings
        program = StdioServerParameters(command=given.command or "", args=given.args, env=given.env, cwd=given.cwd)
        async with self._stderr_pipe() as stderr, stdio_client(program, stderr) as (read, write):
            yield _Watched(read, self._exited), write

    @asynccontextmanager
    async def _stderr_pipe(self) -> AsyncIterator[TextIO]:
        """Its stderr goes through the gateway's log, which masks it, and its last lines explain an exit."""
        reading, writing = os.pipe()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: _Lines(self._said), open(reading, "rb"))  # noqa: SIM115
        try:
            with open(writing, "w") as stderr:
                yield stderr
        finally:
            pipe.close()

    def _said(self, line: str) -> None:
        self._stderr.append(line)
        log.info("%s: %s", self._name, line)

    def _exited(self) -> None:
        self._end(f"it exited. Its last words: {' | '.join(self._stderr)}" if self._stderr else "it exited")

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename}: {error.strerror}"
        if isinstance(error, ConnectionClosedError) and self.problem:
            return self.problem
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return f"no connection to {httpx2.URL(self._settings.url or '').netloc.decode()}: {error.__cause__!r}"
        if isinstance(error, ValidationError):
            return f"its answer is not valid MCP: {_first_issue(error)}"
        return f"{error or type(error).__name__}" + (f" ({self._refusal})" if self._refusal else "")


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


async def _every(page_of: Callable[..., Awaitable[Any]], key: str) -> list[Json]:
    items: list[Json] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await page_of(cursor=cursor)
        items += map(_json, getattr(page, key))
        if not (cursor := page.next_cursor):
            break
    return items


def _json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _first_issue(error: ValidationError) -> str:
    issue = error.errors(include_input=False)[0]
    return f"{'.'.join(map(str, issue['loc']))}: {issue['msg']}"
