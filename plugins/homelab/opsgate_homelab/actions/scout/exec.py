import math
from dataclasses import replace
from typing import ClassVar

from pydantic import Field, field_validator

from opsgate import CommandInput, CommandOutput, Machine, Plan, TimedOut, Word
from opsgate_homelab.files.locations import Location, TargetInput
from opsgate_homelab.tools import scout


class HostCommandInput(CommandInput):
    sudo: bool = False


class ExecInput(HostCommandInput, TargetInput):
    # Excluded from an approval's key, which the first release stored without it. The plan's words bind it instead.
    detach: bool = Field(False, exclude=True, description="For a long command: it outlives the link, and gives a job")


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
    come back, and a non-zero code is an error. It is stopped after `timeout`, so give a long one `detach`: it then
    runs on whatever happens to the link or the gateway, for up to `limits.job_timeout`, and gateway job.get has its
    result. A package manager always runs that way, with no time limit.
    """
    return await _plan(machine, params.target_path, params, detach=params.detach)


@scout.change("emit", destroys=True)
async def emit(machine: Machine, params: EmitInput) -> list[Plan]:
    """Run one command in several places under one approval, with a result for each.

    Hosts run side by side, and the folders of one host in turn. A host may be a glob or tag:NAME. The rest is as
    for exec.
    """
    places = [Location.parse(target) for target in params.targets]
    paths = [place.path for place in places if machine.host in machine.context.hosts(place.host)]
    return [await _plan(machine, path, params) for path in dict.fromkeys(paths)]


async def _plan(machine: Machine, path: str | None, params: HostCommandInput, *, detach: bool = False) -> Plan:
    context, sudo = machine.context, params.sudo
    command = params.caller_command(sudo=sudo)
    if detach and "timeout" not in params.model_fields_set:
        command = replace(command, timeout_ms=None)
    seconds = math.inf if command.manages_packages else command.seconds(context)
    folder = await machine.resolve(path) if path else (await machine.roots()).home
    machine.paths.add(folder)

    async def run() -> CommandOutput:
        if detach or command.manages_packages:
            return await context.run_detached(machine, command.argv, cwd=folder, timeout=seconds, sudo=sudo, job=detach)
        try:
            done = await machine.run(command.argv, cwd=folder, sudo=sudo, ok=None, **command.options(context))
        except TimedOut as error:
            error.hint += " With detach=true, scout exec lets a long command run on."
            raise
        return done.output()

    async def apply() -> HostCommandOutput:
        return command.checked(HostCommandOutput(path=folder, **dict(await run())), f"on {machine.name}")

    words = {"run": True, "detached": detach, "as root": sudo, "with sh": params.shell}
    effect = f"{' '.join(word for word, applies in words.items() if applies)} in {folder}: {command}"
    # With `detach`, giving the default `timeout` is not the same as leaving it out.
    basis = [effect, str(seconds)] if detach else []
    return Plan([effect], apply, command=command.for_rules, warnings=command.warnings, basis=basis, time_limit=seconds)
