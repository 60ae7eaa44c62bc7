"""The homelab plugin: the tools `flux` and `scout`, the SSH transport, inventories and their commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opsgate import Check, Context, Executor, Host, Plugin, load_actions
from opsgate_homelab import tools
from opsgate_homelab.settings import HomelabHost, HomelabSettings

if TYPE_CHECKING:
    import click

load_actions("opsgate_homelab.flux")
load_actions("opsgate_homelab.scout")


def _transport(host: Host, settings: HomelabSettings) -> Executor:
    from opsgate_homelab.ssh.executor import SSHExecutor  # asyncssh takes 0.3 s to import

    return SSHExecutor(host, settings)


def _commands() -> "Sequence[click.Command]":
    from opsgate_homelab.commands.trust import trust

    return [trust]


async def _checks(context: Context) -> Sequence[Check]:
    from opsgate_homelab.checks import check_hosts

    return await check_hosts(context)


plugin = Plugin(
    "homelab",
    [tools.flux, tools.scout],
    settings=HomelabSettings,
    host_keys=HomelabHost,
    transport=_transport,
    commands=_commands,
    checks=_checks,
)
