"""`Gateway`: the whole of opsgate as one object, which the MCP server, the CLI and embedders all call."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from opsgate.builtin import gateway_tool
from opsgate.config.load import ConfigSource, load_config
from opsgate.hosts.executor import Executor
from opsgate.hosts.local import LocalExecutor
from opsgate.hosts.machine import Link
from opsgate.model.errors import Unreachable
from opsgate.model.host import Host
from opsgate.output.masking import Masker
from opsgate.output.reply import Reply
from opsgate.pipeline.context import Context
from opsgate.pipeline.jobs import Job, Jobs, Progress
from opsgate.pipeline.stages import Call
from opsgate.safety.policy import LOCAL, Caller
from opsgate.state.audit import Entry
from opsgate.state.store import State
from opsgate.tools.handler import BaseHandler
from opsgate.tools.plugins import Plugin
from opsgate.tools.registry import Registry
from opsgate.tools.schema import ToolListing

if TYPE_CHECKING:
    from opsgate.upstreams.pool import Upstreams


class Gateway:
    """Use it as `async with Gateway(...) as gateway`. Its methods are public; its attributes serve the core."""

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        plugins: Sequence[Plugin] | None = None,
        executor: Executor | Callable[[Host, Executor], Executor] | None = None,
    ) -> None:
        """Raises `ConfigError`. No host is contacted, and nothing is written, until a call needs it.

        `config` is a file's path, a mapping of the same keys, or None for the user's own.
        `plugins` replaces the installed ones.
        `executor` serves every host, or is a function that wraps each host's usual executor.
        """
        self.config = load_config(config, plugins)
        file = self.config.file
        handlers = [tool for plugin in self.config.plugins.loaded.values() for tool in plugin.tools]
        self.registry = Registry([*handlers, gateway_tool], file.policy, split=file.tools.layout == "split")
        self.masker = Masker(self.config.secrets)
        self.state = State(self.config.state_dir, file.limits)
        self.jobs = Jobs()
        self.observers: list[Callable[[Entry], None]] = []
        """Each sees every call as it ends. A call of no known tool has the action `unknown`."""
        self.upstreams: Upstreams | None = None
        if file.upstreams:
            from opsgate.upstreams import pool

            self.upstreams = pool.Upstreams(file.upstreams, self.registry)
        self._executor = executor
        self._links: dict[str, Link] = {}

    def tools(self, caller: Caller = LOCAL) -> list[ToolListing]:
        return list(self.registry.listings(caller))

    async def start_upstreams(self, seconds: float | None = None) -> None:
        """Start the other MCP servers and wait for them, by default a few seconds, so that `tools` lists theirs.

        A call starts the one that it needs by itself.
        """
        if self.upstreams:
            await self.upstreams.settled(seconds)

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = LOCAL,
        progress: Progress | None = None,
        wait: bool = True,
        in_batch: bool = False,
        page_bytes: int | None = None,
    ) -> Reply:
        """Make one call. A failure comes back in the reply, never as an exception.

        Unless `wait` is set, a call that outlasts `limits.inline_seconds` is answered with a job's id.
        A call `in_batch` may only read.
        """
        limits = self.config.file.limits
        job = Job(caller.name, progress)
        call = Call(Context(self, caller, job, in_batch), tool, arguments or {}, page_bytes or limits.page_bytes)
        if reply := await self.jobs.run(job, call.run(), None if wait else limits.inline_seconds):
            return reply
        note = f"Still running. For its result, call gateway with action=job subaction=get id={job.id} wait_seconds=40."
        return Reply(job=job.id, notes=[note], as_json=call.window.as_json)

    def approve(self, question: str, *, standing: bool = False) -> None:
        """Record a person's yes to `reply.question`: for one call, or with `standing` for 30 minutes."""
        self.state.approvals.answer(question, "standing" if standing else "once")

    def refuse(self, question: str) -> None:
        """Record a person's no. The same call then fails once with `denied`."""
        self.state.approvals.answer(question, "refused")

    def context(self) -> Context:
        """For a plugin's CLI commands and checks, which reach hosts outside any call."""
        return Context(self, LOCAL, Job(LOCAL.name, None))

    async def aclose(self, *, finish_changes: bool = False) -> None:
        """Cancel what is running, or with `finish_changes` first wait for the changes that have begun."""
        await self.jobs.aclose(finish_changes)
        if self.upstreams:
            await self.upstreams.aclose()
        links, self._links = self._links, {}
        await asyncio.gather(*(link.aclose() for link in links.values()))
        self.state.database.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def handler(self, tool: str, caller: Caller) -> BaseHandler[Any]:
        proxy = await self.upstreams.handler(tool, self.config.file.limits.timeout) if self.upstreams else None
        return proxy or self.registry.handler(tool, caller)

    def link(self, host: Host) -> Link:
        if host.name not in self._links:
            given = self._executor
            if isinstance(given, Executor):
                self._links[host.name] = Link(given)
            else:
                usual = self._usual_executor(host)
                self._links[host.name] = Link(given(host, usual) if given else usual)
        return self._links[host.name]

    def _usual_executor(self, host: Host) -> Executor:
        if host.is_local:
            return LocalExecutor(hidden=self.config.secret_variables)
        # The last plugin is asked first, so that a third party's can claim a host before SSH takes it.
        for plugin in reversed(self.config.plugins.loaded.values()):
            if plugin.transport and (executor := plugin.transport(host, self.config.settings[plugin.name])):
                return executor
        raise Unreachable(
            f"No plugin can reach {host.name}.", "SSH comes from the homelab plugin: run `opsgate doctor`."
        )
