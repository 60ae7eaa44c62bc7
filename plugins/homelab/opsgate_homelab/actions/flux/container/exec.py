import shlex
from typing import ClassVar

from pydantic import Field

from opsgate import Command, CommandFailed, CommandOutput, Machine, Plan, Word
from opsgate_homelab.actions.command_input import KEPT_BYTES, CommandInput
from opsgate_homelab.actions.flux.container.subject import ContainerInput, require_running
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.execution import run_inside
from opsgate_homelab.tools import flux


class Exec(CommandInput, ContainerInput):
    user: Word | None = Field(None, description="Name or uid, with an optional :group")
    workdir: Word | None = Field(None, pattern="^/")


class Ran(CommandOutput):
    json_only: ClassVar = ("command", "container")

    container: str


@flux.change("container", "exec", destroys=True, scope="find")
async def execute(machine: Machine, params: Exec) -> Plan:
    """Run a command inside a running container.

    It is split into words, and no shell reads it unless `shell` is set. It has no input and no terminal. The exit
    code and both streams always come back, and a non-zero code is an error. At `timeout` it is stopped.
    """
    engine, context = await engine_of(machine), machine.context
    container = await engine.find(params.container_id)
    require_running(container)
    argv, warning = params.argv(), params.shell_warning()
    command = Command(
        argv,
        cwd=params.workdir,
        timeout=min(params.timeout / 1000, context.limits.job_timeout),
        max_bytes=KEPT_BYTES,
        on_stdout=context.stream,
        on_stderr=context.stream,
    )

    async def apply() -> Ran:
        done = await run_inside(engine, container, command, params.user)
        ran = Ran(container=container.name, **dict(done.output()))
        if done.exit_code:
            raise CommandFailed(
                f"The command exited with code {done.exit_code} in {container.name}.", warning, output=ran
            )
        return ran

    how = [params.user and f"as {params.user}", params.workdir and f"at {params.workdir}", params.shell and "with sh"]
    place = " ".join([container.title, *(part for part in how if part)])
    shown = params.command if params.shell else shlex.join(argv)
    return Plan(
        [f"run in {place}: {shown}"], apply, command=None if params.shell else argv, warnings=[warning] * bool(warning)
    )
