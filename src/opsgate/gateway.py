"""`Gateway`: the whole of opsgate as one object, which the MCP server, the CLI and embedders all call."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from opsgate.builtin import gateway_tool
from opsgate.config.load import ConfigSource, load_config
from opsgate.hosts.context import Context
from opsgate.hosts.executor import Executor
from opsgate.model.host import Host
from opsgate.output.masking import Masker
from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call, Services
from opsgate.pipeline.jobs import Jobs, Progress
from opsgate.pipeline.links import Links
from opsgate.pipeline.stages import run_call
from opsgate.safety.policy import LOCAL, Caller
from opsgate.state.store import State
from opsgate.tools.plugins import Plugin
from opsgate.tools.registry import Registry
from opsgate.tools.schema import ToolListing

if TYPE_CHECKING:
    from opsgate.upstreams.pool import UpstreamPool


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
        self.upstreams: UpstreamPool | None = None
        if file.upstreams:
            from opsgate.upstreams import pool

            self.upstreams = pool.UpstreamPool(file.upstreams, self.registry)
        links = Links(self.config, executor)
        self.services = Services(self.config, self.registry, self.masker, self.state, links, Jobs(), self.upstreams)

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
        call = Call(self.services, caller, progress, in_batch=in_batch)
        return await run_call(call, tool, arguments or {}, wait=wait, page_bytes=page_bytes)

    def approve(self, question: str, *, standing: bool = False) -> None:
        """Record a person's yes to `reply.question`: for one call, or with `standing` for 30 minutes."""
        self.state.approvals.answer(question, "standing" if standing else "once")

    def refuse(self, question: str) -> None:
        """Record a person's no. The same call then fails once with `denied`."""
        self.state.approvals.answer(question, "refused")

    def context(self) -> Context:
        """For a plugin's CLI commands and checks, which reach hosts outside any call."""
        return Call(self.services, LOCAL).context

    async def aclose(self, *, finish_changes: bool = False) -> None:
        """Cancel what is running, or with `finish_changes` first wait for the changes that have begun."""
        await self.services.jobs.aclose(finish_changes)
        if self.upstreams:
            await self.upstreams.aclose()
        await self.services.links.aclose()
        await self.state.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
