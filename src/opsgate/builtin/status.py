from opsgate.builtin import gateway_tool
from opsgate.model.inputs import Input
from opsgate.model.results import Result
from opsgate.pipeline.context import Context
from opsgate.tools.plugins import PluginState
from opsgate.upstreams import UpstreamState
from opsgate.version import __version__


class Status(Result):
    version: str
    config: str | None
    roots: list[str]
    hosts: list[str]
    plugins: list[PluginState]
    upstreams: list[UpstreamState]


@gateway_tool.read("status")
async def status(context: Context, params: Input) -> Status:
    """The version, config file, local roots, hosts, plugins and other MCP servers. It contacts no host."""
    config = context.config
    return Status(
        version=__version__,
        config=str(config.path) if config.path else None,
        roots=list((await context.machine("local").roots()).roots),
        hosts=[host.name for host in config.inventory.all],
        plugins=config.plugins.checked_states(),
        upstreams=context.gateway.upstreams.states() if context.gateway.upstreams else [],
    )
