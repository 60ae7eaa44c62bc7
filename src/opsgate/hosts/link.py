"""What the gateway keeps for a host between calls."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsgate.hosts.executor import Executor
from opsgate.model.host import Host
from opsgate.safety.roots import Roots


@dataclass
class Link:
    host: Host
    executor: Executor
    default_roots: Sequence[str] = ("~",)
    """For a host that lists none."""
    private_paths: Sequence[str] = ()
    """The gateway's own files, which are protected if this is its machine."""
    roots: Roots | None = None
    real_stems: dict[str, str] = field(default_factory=dict)
    """Where the fixed folders of each `path` rule really are."""
    kept: dict[Any, Any] = field(default_factory=dict)
    """For `Machine.keep`."""

    async def aclose(self) -> None:
        for thing in (*self.kept.values(), self.executor):
            close: Callable[[], Awaitable[None]] | None = getattr(thing, "aclose", None)
            if close:
                await close()
