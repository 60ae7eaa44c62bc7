from pydantic import Field

from opsgate import Context, Host, HostInput, OpsError, Page, Paged, Problem, Result, together
from opsgate_homelab.settings import HomelabHost, HomelabSettings
from opsgate_homelab.tools import scout


class NodesInput(HostInput, Paged):
    limit: int = Field(100, ge=1, le=1000)


class NodeRow(Result):
    name: str
    address: str
    protocol: str
    port: int | None = None
    user: str | None = None
    via: str | None = None
    tags: list[str]
    description: str = ""


@scout.read("nodes", scope="fleet")
async def nodes(context: Context, params: NodesInput) -> Page[NodeRow]:
    """The configured hosts, with their tags and what each is for. It contacts none of them.

    Address, port and user are those that SSH will use, with ssh_config applied. `via` is a jump host.
    """
    from opsgate_homelab.ssh.config.target import resolve

    errors: list[Problem] = []

    async def describe(host: Host) -> NodeRow:
        node = NodeRow(name=host.name, address=host.address or host.name, protocol="local", tags=host.tags)
        node.description = host.keys(HomelabHost).description
        if not host.is_local:
            node.protocol = "ssh"
            try:
                target = await resolve(host, context.settings(HomelabSettings))
            except OpsError as error:
                errors.append(error.problem(host.name))
            else:
                node.address, node.port, node.user = target.address, target.port, target.user
                if jump := target.get("proxyjump"):
                    node.via = jump
                elif target.get("proxycommand"):
                    node.via = "ProxyCommand"
        return node

    hosts = context.hosts(params.host)
    rows = await together(map(describe, hosts[params.offset : params.offset + params.limit]))
    return Page(items=rows, start=params.offset, total=len(hosts), errors=errors)
