from typing import ClassVar

from pydantic import Field, field_validator

from opsgate import CommandInput, CommandOutput, Machine, Plan, Word
from opsgate_homelab.files.locations import Location, TargetInput
from opsgate_homelab.tools import scout


class HostCommandInput(CommandInput):
    sudo: bool = False


class ExecInput(HostCommandInput, TargetInput):
    pass


class EmitInput(HostCommandInput):
    targets: list[Word] = Field(min_length=1, max_length=1000, description="Each a host or host:/folder")

    @field_validator("targets")
    @classmethod
    def _name_hosts(cls, targets: list[str]) -> list[str]:
        if not all(Location.parse(target).host for target in targets):
            raise ValueError("each must be a host, or host:/folder")
        return targets

    def hosts(self) -> str:
        return ",".join(Location.parse(target).host or "" for target in self.targets)


class HostCommandOutput(CommandOutput):
    json_only: ClassVar = ("command", "path")

    path: str


@scout.change("exec", destroys=True)
async def execute(machine: Machine, params: ExecInput) -> Plan:
    """Run a command. `target` is its working folder; the default is the home folder.

    It is split into words, and no shell reads it unless `shell` is set. The exit code and both streams always
    come back, and a non-zero code is an error.
    """
    return await _plan(machine, params.target_path, params)


@scout.change("emit", destroys=True)
async def emit(machine: Machine, params: EmitInput) -> list[Plan]:
    """Run one command in several places under one approval, with a result for each.

    Hosts run side by side, and the folders of one host in turn. A host may be a glob or tag:NAME. The rest is as
    for exec.
    """
    places = [Location.parse(target) for target in params.targets]
    paths = [place.path for place in places if machine.host in machine.context.hosts(place.host)]
    return [await _plan(machine, path, params) for path in dict.fromkeys(paths)]


async def _plan(machine: Machine, path: str | None, params: HostCommandInput) -> Plan:
    command = params.caller_command(sudo=params.sudo)
    folder = await machine.resolve(path) if path else (await machine.roots()).home
    machine.paths.add(folder)

    async def apply() -> HostCommandOutput:
        done = await machine.run(
            command.argv, cwd=folder, sudo=params.sudo, ok=None, **command.options(machine.context)
        )
        return command.checked(HostCommandOutput(path=folder, **dict(done.output())), f"on {machine.name}")

    verb = "run as root" if params.sudo else "run"
    if params.shell:
        verb += " with sh"
    return Plan([f"{verb} in {folder}: {command}"], apply, command=command.for_rules, warnings=command.warnings)
