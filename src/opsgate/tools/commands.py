"""A command that the caller chooses: how it is taken, shown, judged by rules, run and reported."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self, TypedDict, TypeVar

from pydantic import Field, model_validator

from opsgate.hosts.context import Context
from opsgate.hosts.executor import Sink
from opsgate.hosts.package_managers import runs_package_manager
from opsgate.model.errors import CommandFailed
from opsgate.model.inputs import Input, split_command
from opsgate.model.results import CommandOutput

KEPT_BYTES = 2**20

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPERATOR = re.compile("[|&;<>]+")

Output = TypeVar("Output", bound=CommandOutput)


class CommandOptions(TypedDict):
    timeout: float
    max_bytes: int
    on_stdout: Sink
    on_stderr: Sink


@dataclass(frozen=True)
class CallerCommand:
    argv: Sequence[str]
    _: KW_ONLY
    script: str | None = None
    """The text that `argv` hands to a shell, if it does."""
    sudo: bool = False
    timeout_ms: int | None = None
    """At most, and by default, `limits.job_timeout`."""
    warnings: Sequence[str] = ()
    """For the plan. They are also the hint if it fails."""

    def __str__(self) -> str:
        """As a plan shows it."""
        return shlex.join(self.argv) if self.script is None else self.script

    @property
    def for_rules(self) -> list[str] | None:
        """For `Plan.command` or `Plan.side_command`. No `command` rule can allow what a shell will read."""
        if self.script is not None:
            return None
        return ["sudo", *self.argv] if self.sudo else list(self.argv)

    @property
    def manages_packages(self) -> bool:
        """Whether it names a host's package manager as a program to run. Stopping one can leave the host broken."""
        return runs_package_manager(self.argv)

    def seconds(self, context: Context) -> float:
        """Its time limit."""
        most = context.limits.job_timeout
        return min(self.timeout_ms / 1000, most) if self.timeout_ms else most

    def options(self, context: Context) -> CommandOptions:
        """For `Machine.run` or `Command`: its time limit, its output as progress, and the ends of a long one kept."""
        seconds = self.seconds(context)
        return CommandOptions(timeout=seconds, max_bytes=KEPT_BYTES, on_stdout=context.stream, on_stderr=context.stream)

    def checked(self, output: Output, where: str = "") -> Output:
        """The output, or `CommandFailed` with it if the exit code is not 0. `where` is such as "on nas"."""
        if output.exit_code:
            message = f"The command exited with code {output.exit_code} {where}".rstrip()
            raise CommandFailed(f"{message}.", " ".join(self.warnings), output=output)
        return output


class CommandInput(Input):
    """The parameters of an action whose purpose is to run a command."""

    command: str = Field(max_length=100_000)
    shell: bool = Field(False, description="Run the command in sh, for pipes, globs and variables")
    timeout: int = Field(30_000, ge=1, le=86_400_000, description="Milliseconds")

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        if not self.shell:
            split_command(self.command)
        return self

    def caller_command(self, *, sudo: bool = False) -> CallerCommand:
        if self.shell:
            return CallerCommand(["sh", "-c", self.command], script=self.command, sudo=sudo, timeout_ms=self.timeout)
        argv, warnings = split_command(self.command), []
        if operator := _OPERATOR.search(_QUOTED.sub("", self.command)):  # with no shell, `rm a && ls b` removes b too
            warnings.append(
                f"No shell reads this, so `{operator[0]}` and all after it are arguments of {argv[0]}. "
                "For a pipe, a redirection or several commands, set shell=true."
            )
        return CallerCommand(argv, sudo=sudo, timeout_ms=self.timeout, warnings=warnings)
