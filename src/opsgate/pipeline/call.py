"""One call on its way through the pipeline, and the services that all calls of a gateway share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from opsgate.config.load import Config
from opsgate.model.results import Result
from opsgate.output.masking import Masker
from opsgate.pipeline.context import CallContext
from opsgate.pipeline.guard import Guard
from opsgate.pipeline.jobs import Job, Jobs, Progress
from opsgate.pipeline.links import Links
from opsgate.safety.policy import Caller
from opsgate.state.audit import AuditEntry
from opsgate.state.store import State
from opsgate.tools.handler import BaseHandler
from opsgate.tools.registry import Registry


class UpstreamState(Result):
    name: str
    state: Literal["idle", "starting", "running", "stopped", "failed"]
    """idle: nothing has needed it yet. stopped: it ran, and then ended. failed: it did not start."""
    tools: int
    problem: str = ""


class Upstreams(Protocol):
    """The other MCP servers behind a gateway."""

    async def handler(self, tool: str, seconds: float) -> BaseHandler[Any] | None: ...

    async def settled(self, seconds: float | None = None) -> None: ...

    def states(self) -> list[UpstreamState]: ...


@dataclass(frozen=True)
class Services:
    config: Config
    registry: Registry
    masker: Masker
    state: State
    links: Links
    jobs: Jobs
    upstreams: Upstreams | None
    observers: list[Callable[[AuditEntry], None]] = field(default_factory=list)
    """Each sees every call as it ends. A call of no known tool has the action `unknown`."""


class Call:
    """A plugin's action sees only `context`."""

    def __init__(
        self, services: Services, caller: Caller, progress: Progress | None = None, *, in_batch: bool = False
    ) -> None:
        self.services = services
        self.caller = caller
        self.in_batch = in_batch
        """If so, it may only read."""
        self.as_json = False
        self.media: list[dict[str, Any]] = []
        """Images and the like, from the replies that this call passes on."""
        self.masker = services.masker.copy()
        self.job = Job(caller.name, progress, self.masker)
        self.entry = AuditEntry(caller.name, "")
        self.guard = Guard(services.registry.policies(caller))
        self.context = CallContext(
            services.config, services.links, self.masker, services.state.undos, self.guard, self.job
        )


class CoreHandler(BaseHandler[Call]):
    """A tool of the core's own. Its actions run once, and get the whole `Call`."""
