from typing import ClassVar

from pydantic import Field

from opsgate import Command, CommandInput, CommandOutput, Machine, Plan, Word
from opsgate_homelab.actions.flux.container.inputs import ContainerInput, require_running
from opsgate_homelab.compose.secrets import find_concealed
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.execution import run_inside
from opsgate_homelab.tools import flux


class ContainerExecInput(CommandInput, ContainerInput):
    user: Word | None = Field(None, description="Name or uid, with an optional :group")
    workdir: Word | None = Field(None, pattern="^/")


class ContainerCommandOutput(CommandOutput):
    json_only: ClassVar = ("command", "container")

    container: str


@flux.change("container", "exec", destroys=True, scope="find")
async def execute(machine: Machine, params: ContainerExecInput) -> Plan:
    """Run a command inside a running container.

    It is split into words, and no shell reads it unless `shell` is set. It has no input and no terminal. The exit
    code and both streams always come back, and a non-zero code is an error. At `timeout` it is stopped.
    """
    engine = await engine_of(machine)
    container = await find_concealed(engine, params.container_id)
    require_running(container)
    await machine.touch(*container.folders)
    command = params.caller_command()

    async def apply() -> ContainerCommandOutput:
        inside = Command(command.argv, cwd=params.workdir, **command.options(machine.context))
        done = await run_inside(engine, container, inside, params.user)
        return command.checked(
            ContainerCommandOutput(container=container.name, **dict(done.output())), f"in {container.name}"
        )

    place = container.title
    if params.user:
        place += f" as {params.user}"
    if params.workdir:
        place += f" at {params.workdir}"
    if params.shell:
        place += " with sh"
    return Plan([f"run in {place}: {command}"], apply, command=command.for_rules, warnings=command.warnings)
