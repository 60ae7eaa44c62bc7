"""Other MCP servers behind the gateway. Here they are plain JSON; `server/upstream.py` speaks the protocol."""

from typing import Literal

from opsgate.model.results import Result

SEPARATOR = "__"
"""Between a server and its tool in a listed name. No plugin's tool may hold it."""


class UpstreamState(Result):
    name: str
    state: Literal["idle", "starting", "running", "stopped", "failed"]
    """idle: nothing has needed it yet. stopped: it ran, and then ended. failed: it did not start."""
    tools: int
    problem: str = ""
