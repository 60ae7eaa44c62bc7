"""The homelab plugin: the tools `flux` and `scout`, the SSH transport, inventories and their commands."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsgate import Check, Context, Executor, Finding, Host, Plugin
from opsgate_homelab import tools
from opsgate_homelab.prompts import PROMPTS
from opsgate_homelab.settings import HomelabHost, HomelabSettings

if TYPE_CHECKING:
    import click


def _transport(host: Host, settings: HomelabSettings) -> Executor:
    from opsgate_homelab.ssh.executor import SSHExecutor  # asyncssh takes 0.3 s to import

    return SSHExecutor(host, settings)


def _commands() -> "Sequence[click.Command]":
    from opsgate_homelab.cli.init import init
    from opsgate_homelab.cli.trust import trust

    return [init, trust]


def _read_inventory(kind: str, path: Path) -> Sequence[Mapping[str, Any]]:
    entries: Sequence[Mapping[str, Any]] = import_module(f"opsgate_homelab.inventories.{kind}").read(path)
    return entries


async def _checks(context: Context) -> Sequence[Check]:
    from opsgate_homelab.cli.checks import check_hosts

    return await check_hosts(context)


async def _watch(context: Context, hosts: Sequence[Host], standing: Sequence[Finding]) -> Sequence[Finding]:
    from opsgate_homelab.health.watching import look

    return await look(context, hosts, standing)


plugin = Plugin(
    "homelab",
    [tools.flux, tools.scout],
    settings=HomelabSettings,
    host_keys=HomelabHost,
    transport=_transport,
    inventories={kind: partial(_read_inventory, kind) for kind in ("ssh_config", "ansible", "synapse")},
    commands=_commands,
    checks=_checks,
    prompts=PROMPTS,
    watch=_watch,
)
