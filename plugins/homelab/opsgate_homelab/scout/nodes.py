from pydantic import Field

from opsgate import Context, HostInput, Paged, Result
from opsgate_homelab.tools import scout


class Nodes(HostInput, Paged):
    limit: int = Field(100, ge=1, le=1000)


class Node(Result):
    name: str
    address: str
    protocol: str
    port: int | None
    user: str | None
    tags: list[str]


@scout.read("nodes", scope="fleet")
async def nodes(context: Context, params: Nodes) -> list[Node]:
    """The configured hosts and their tags. It contacts none of them."""
    return [
        Node(
            name=host.name,
            address=host.address or host.name,
            protocol="local" if host.is_local else "ssh",
            port=host.port,
            user=host.user,
            tags=host.tags,
        )
        for host in context.hosts(params.host)
    ]
