import asyncio
import logging

import click

from opsgate.cli.common import config_option, open_gateway


@click.command()
@config_option
def serve() -> None:
    """Serve MCP on stdin and stdout."""
    from opsgate.server.stdio import serve_stdio

    gateway = open_gateway()
    for plugin in gateway.config.plugins.states:
        if plugin.problem:
            logging.getLogger("opsgate").warning("the plugin %s was skipped: %s", plugin.name, plugin.problem)
    asyncio.run(serve_stdio(gateway))
