"""A host's package manager: rehearsing an upgrade with it, and running one."""

import math
import re
from dataclasses import dataclass
from typing import Self

from opsgate import CommandOutput, Failed, Machine, MissingProgram
from opsgate_homelab.system.upgrades.apt import APT
from opsgate_homelab.system.upgrades.dnf import DNF4, DNF5
from opsgate_homelab.system.upgrades.transaction import Installed, Transaction, Upgrader, parse_installed

_UPGRADERS = {"apt-get": APT, "dnf": DNF4, "dnf5": DNF5}
_ENV = {"LC_ALL": "C"}

# /tmp is often in memory, and package lists are large.
_IN_SCRATCH_FOLDER = """scratch=$(mktemp -d /var/tmp/opsgate-lists.XXXXXX) || exit
trap 'rm -rf "$scratch"' EXIT; trap exit HUP INT TERM
set -- "$scratch"
"""
_KEPT_CONFIG = re.compile(r"Configuration file '(.+)'|(/\S+) created as \S+\.rpmnew")


@dataclass(frozen=True)
class HostPackages:
    machine: Machine
    name: str
    upgrader: Upgrader

    @classmethod
    def of(cls, machine: Machine, name: str) -> Self:
        """`name` is what `FIND_MANAGER` printed."""
        if name not in _UPGRADERS:
            raise MissingProgram(
                f"{machine.name} has {name or 'no known package manager'}, and host.upgrade works with apt and dnf.",
                "scout exec with sudo=true runs any package manager, detached and with no time limit.",
            )
        return cls(machine, name.removesuffix("-get"), _UPGRADERS[name])

    async def preview(self) -> Transaction:
        """By today's package lists, which are fetched into a folder that is then removed."""
        return await self._rehearse(_IN_SCRATCH_FOLDER + self.upgrader.rehearse)

    async def refresh(self) -> Transaction:
        """Renew the host's own package lists, and say what `upgrade` would do by them."""
        return await self._rehearse(self.upgrader.rehearse)

    async def installed(self) -> set[Installed]:
        listed = await self.machine.shell(self.upgrader.list_installed, env=_ENV, sudo=True, repeatable=True)
        return parse_installed(listed.text.splitlines())

    async def upgrade(self) -> CommandOutput:
        argv = ["sh", "-c", self.upgrader.upgrade]
        context = self.machine.context
        return await context.run_detached(
            self.machine, argv, cwd="/", timeout=math.inf, sudo=True, job=False, is_last=False
        )

    async def _rehearse(self, script: str) -> Transaction:
        machine, limit = self.machine, self.machine.context.limits.job_timeout
        installed = await self.installed()
        done = await machine.shell(script, env=_ENV, sudo=True, ok=None, timeout=limit, repeatable=True)
        transaction = self.upgrader.parse(done.text + done.error_text, installed)
        if transaction is None:
            raise Failed(
                f"{self.name} cannot work out an upgrade on {machine.name}, so nothing was installed.",
                "Its output says why. Mend that, and repeat the call.",
                result=done.output().model_copy(update={"command": f"{self.name} upgrade, as a trial"}),
            )
        return transaction


def kept_config_files(output: CommandOutput) -> list[str]:
    """The owner's files of which the upgrade brought another version."""
    return sorted({apt or rpm for apt, rpm in _KEPT_CONFIG.findall(output.stdout + output.stderr)})
