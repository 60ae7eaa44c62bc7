"""The two ends of a comparison or a copy, which may be on different hosts."""

from dataclasses import dataclass

from pydantic import Field

from opsgate import Context, Denied, HostInput, InvalidInput, Machine, Word
from opsgate_homelab.files.entries import Entry, look, readable
from opsgate_homelab.files.locations import Location


class SourceInput(HostInput):
    source: Word = Field(description="host:/path")
    sudo: bool = False


@dataclass(frozen=True)
class End:
    machine: Machine
    path: str
    sudo: bool

    def __str__(self) -> str:
        return f"{self.machine.name}:{readable(self.path)}"

    async def entry(self) -> Entry:
        """What is to be read there."""
        path = await self.machine.confine(self.path, read_only=True, sudo=self.sudo)
        if not await self.machine.may_read(path):
            raise Denied(f"Policy does not let {self} be read.", "Only the user can change that, in the config.")
        return await look(self.machine, path, self.sudo)

    async def file(self) -> Entry:
        entry = await self.entry()
        if entry.kind != "file":
            raise InvalidInput(f"{self} is not a regular file.", "Name one file.")
        return entry


def ends(context: Context, params: SourceInput, *locations: str) -> list[End]:
    """A bare path is on `host`, or else on the gateway's machine. `sudo` applies on the hosts that allow it."""
    places = []
    for text in locations:
        location = Location.parse(text)
        if location.path is None:
            raise InvalidInput(f"{text!r} names no file.", "Write host:/path, or a path that starts with / or ~.")
        hosts = context.hosts(location.host or params.host or "local")
        if len(hosts) > 1:
            raise InvalidInput(f"{text!r} means several hosts.", "Name one.")
        places.append((context.machine(hosts[0]), location.path))
    allowed = any(machine.host.sudo for machine, _ in places)
    return [End(machine, path, params.sudo and (machine.host.sudo or not allowed)) for machine, path in places]
