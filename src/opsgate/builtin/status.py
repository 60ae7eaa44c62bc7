from opsgate.builtin import gateway_tool
from opsgate.model.findings import Finding
from opsgate.model.inputs import Input
from opsgate.model.results import Result
from opsgate.pipeline.call import Call, UpstreamState
from opsgate.tools.plugins import PluginState
from opsgate.version import __version__


class GatewayStatus(Result):
    version: str
    config: str | None
    roots: list[str]
    hosts: list[str]
    plugins: list[PluginState]
    upstreams: list[UpstreamState]
    findings: list[Finding]
    """Changes that were interrupted."""


@gateway_tool.read("status")
async def status(call: Call, params: Input) -> GatewayStatus:
    """The version, config file, local roots, hosts, plugins, other MCP servers and interrupted changes."""
    config = call.services.config
    return GatewayStatus(
        version=__version__,
        config=str(config.path) if config.path else None,
        roots=list((await call.context.machine("local").roots()).roots),
        hosts=[host.name for host in config.inventory.all],
        plugins=config.plugins.checked_states(),
        upstreams=call.services.upstreams.states() if call.services.upstreams else [],
        findings=await call.services.findings.interrupted(call.context, call.caller),
    )
