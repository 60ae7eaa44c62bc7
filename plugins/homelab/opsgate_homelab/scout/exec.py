import shlex
from typing import ClassVar

from pydantic import Field, model_validator

from opsgate import CommandFailed, CommandOutput, Machine, Plan, split_command
from opsgate_homelab.locations import TargetInput
from opsgate_homelab.tools import scout

KEPT_BYTES = 2**20


class Exec(TargetInput):
    command: str = Field(max_length=100_000)
    shell: bool = Field(False, description="Run the command in sh, for pipes, globs and variables")
    timeout: int = Field(30_000, ge=1, le=86_400_000, description="Milliseconds")
    sudo: bool = False

    @model_validator(mode="after")
    def _has_argv(self) -> "Exec":
        self.argv()
        return self

    def argv(self) -> list[str]:
        return ["sh", "-c", self.command] if self.shell else split_command(self.command)


class Ran(CommandOutput):
    json_only: ClassVar = ("command", "path")

    path: str


@scout.change("exec", destroys=True)
async def execute(machine: Machine, params: Exec) -> Plan:
    """Run a command. `target` is its working folder; the default is the home folder.

    It is split into words, and no shell reads it unless `shell` is set. The exit code and both streams always
    come back, and a non-zero code is an error.
    """
    argv = params.argv()
    home = (await machine.roots()).home
    path = params.target_path or "~"
    folder = home + path[1:] if path == "~" or path.startswith("~/") else path
    context = machine.context

    async def apply() -> Ran:
        done = await machine.run(
            argv,
            cwd=folder,
            timeout=min(params.timeout / 1000, context.limits.job_timeout),
            sudo=params.sudo,
            ok=None,
            max_bytes=KEPT_BYTES,
            on_stdout=context.stream,
            on_stderr=context.stream,
        )
        ran = Ran(path=folder, **dict(done.output()))
        if done.exit_code:
            raise CommandFailed(f"The command exited with code {done.exit_code} on {machine.name}.", output=ran)
        return ran

    shown = params.command if params.shell else shlex.join(argv)
    how = " as root" * params.sudo + " with sh" * params.shell
    rule_argv = None if params.shell else ["sudo"] * params.sudo + argv
    return Plan([f"run{how} in {folder}: {shown}"], apply, command=rule_argv)
