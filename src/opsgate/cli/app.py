"""The command group: the core's commands, and those that plugins add."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import click

from opsgate.cli.approve import approve
from opsgate.cli.call import call
from opsgate.cli.client import client
from opsgate.cli.common import config_option
from opsgate.cli.doctor import doctor
from opsgate.cli.login import login
from opsgate.cli.plugins import plugins
from opsgate.cli.secret import secret
from opsgate.cli.serve import console, serve
from opsgate.model.errors import InvalidInput, OpsError
from opsgate.output.masking import Masker
from opsgate.output.rendering import printable
from opsgate.tools.plugins import load_plugins
from opsgate.version import __version__


class App(click.Group):
    @cached_property
    def _added(self) -> dict[str, click.Command]:
        added: dict[str, click.Command] = {}
        for plugin in load_plugins().loaded.values():
            with suppress(Exception):  # one plugin's fault must not take the other commands down
                for command in plugin.commands() if plugin.commands else ():
                    if all(parameter.name != "config" for parameter in command.params):
                        config_option(command)
                    added.setdefault(str(command.name), command)
        return added

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._added})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._added.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OpsError as error:
            click.echo(printable(Masker().text(error.problem().text())), err=True)
            ctx.exit(2 if isinstance(error, InvalidInput) else 1)


@click.group(
    cls=App,
    commands=[approve, call, client, console, doctor, login, plugins, secret, serve],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="opsgate %(version)s")
@config_option
def app() -> None:
    """One MCP endpoint for git, uv and homelab work, where changes are planned, approved and undone."""
