"""What a connection tells its pool: the server's offers, and that its session has ended."""

from dataclasses import dataclass, field

from opsgate.model.errors import Unreachable
from opsgate.upstreams.answers import Json

FIX = "Check its entry under `upstreams` in opsgate's config. The next call starts it again."


@dataclass
class Catalog:
    """What a server offers, in MCP's own JSON."""

    tools: list[Json] = field(default_factory=list)
    prompts: list[Json] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)
    resource_templates: list[Json] = field(default_factory=list)


class SessionExpired(Unreachable):
    """The server has forgotten the session, and so did not run the request."""
