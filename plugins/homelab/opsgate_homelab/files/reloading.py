"""Making a unit, a container or systemd itself take up files that have changed."""

import asyncio
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from opsgate import Ambiguous, Denied, Failed, Machine, MissingProgram, NotFound, is_within
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.errors import EngineDown
from opsgate_homelab.docker.models import Container, ContainerSummary
from opsgate_homelab.docker.recreation import SETTLE_SECONDS
from opsgate_homelab.system import systemd

CONTAINER_PREFIX = "container:"

_UNIT_FOLDERS = (
    *(f"{top}/systemd/system" for top in ("/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib")),
    "/etc/containers/systemd",
)
_UNIT_ENDINGS = (".service", ".socket", ".timer", ".path", ".mount", ".automount", ".swap", ".target", ".slice")

# Prints the user's id if systemd runs, and either "$1" is set or one of the other paths is linked in as a unit.
_FIND_UNIT_FILES = r"""
[ -d /run/systemd/system ] || exit 0
found=$1; shift
for path; do
  for folder in /etc/systemd/system /run/systemd/system; do
    [ "$(readlink -f "$folder/${path##*/}")" != "$path" ] || found=yes
  done
done
[ -z "$found" ] || id -u
"""


async def needs_daemon_reload(machine: Machine, paths: Sequence[str]) -> bool:
    """Whether systemd should, and can be made to, read these paths again. Most need no question to the host."""
    is_among_units = any(is_within(posixpath.dirname(path), folder) for path in paths for folder in _UNIT_FOLDERS)
    may_be_linked = [path for path in paths if path.endswith(_UNIT_ENDINGS)]
    if not (is_among_units or may_be_linked):
        return False
    user = (await machine.shell(_FIND_UNIT_FILES, "yes" if is_among_units else "", *may_be_linked)).text.strip()
    if user and user != "0" and not machine.host.sudo:
        machine.context.note(f"systemd on {machine.name} keeps the old unit until root runs `systemctl daemon-reload`.")
        return False
    return bool(user)


@dataclass(frozen=True)
class ContainerRestart:
    """No signal means "reload" to every program, so a container is restarted."""

    engine: Engine
    container: Container
    rows: Sequence[ContainerSummary]

    @classmethod
    async def of(cls, machine: Machine, name: str) -> Self:
        engine = await engine_of(machine)
        rows = await engine.containers()
        return cls(engine, await engine.find(name, rows), rows)

    @property
    def is_due(self) -> bool:
        """One that keeps crashing counts as running. A stopped one reads its files when it starts."""
        return self.container.state.running

    def warnings(self, paths: Sequence[str]) -> list[str]:
        container, name = self.container, self.container.name
        if not self.is_due:
            return [f"{name} is not running, and is left so. flux container.start starts it."]
        modes = (f"container:{container.id}", f"container:{name}")
        found = [
            f"{row.name} uses the network of {name}, and will have none until it is restarted too."
            for row in self.rows
            if row.host_config.network_mode in modes and row.state in ("running", "paused")
        ]
        if container.state.paused:
            found.append(f"{name} is paused, and will run.")
        if not any(is_within(path, mount.source) for path in paths for mount in container.mounts if mount.source):
            found.append(
                f"{name} does not seem to mount what changes. A restart applies no change to a Compose file or "
                "`.env`; flux compose.up does."
            )
        return found

    async def run(self) -> None:
        """It fails unless the container is still up a moment later."""
        engine, name = self.engine, self.container.name
        await engine.stop(await engine.inspect(self.container.id), restart=True)
        await asyncio.sleep(SETTLE_SECONDS)
        now = await engine.inspect(self.container.id)
        if now.state.status != "running" or now.restart_count:
            code = "" if now.state.status == "running" else f" with code {now.state.exit_code}"
            raise Failed(
                f"{name} on {engine.machine.name} ended{code} right after its restart.",
                f"flux container.logs container_id={name} shows why.",
            )


async def find_reloaded(machine: Machine, name: str) -> systemd.Unit | ContainerRestart:
    """The unit with that name, or else the container."""
    if name.startswith(CONTAINER_PREFIX):
        return await ContainerRestart.of(machine, name.removeprefix(CONTAINER_PREFIX))
    try:
        unit = await systemd.find_unit(machine, name)
    except (NotFound, MissingProgram) as no_unit:
        try:
            return await ContainerRestart.of(machine, name)
        except MissingProgram:
            raise no_unit from None
        except (NotFound, Denied, EngineDown) as no_container:
            hint = f"For a container: {no_container.hint} For a unit: {no_unit.hint}"
            raise NotFound(f"{no_unit.message} {no_container.message}", hint) from None
    if unit.is_down and unit.unit != name:
        with suppress(MissingProgram, NotFound, Denied, EngineDown):
            if (await ContainerRestart.of(machine, name)).is_due:
                raise Ambiguous(
                    f"On {machine.name}, {name} is both a stopped unit and a running container.",
                    f"Pass reload={CONTAINER_PREFIX}{name} or reload={unit.unit}.",
                )
    return unit
