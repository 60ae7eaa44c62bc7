"""The parameters of a command that the caller chooses, on a host or in a container."""

import re
from typing import Self

from pydantic import Field, model_validator

from opsgate import Input, split_command

KEPT_BYTES = 2**20

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPERATOR = re.compile("[|&;<>]+")


class CommandInput(Input):
    command: str = Field(max_length=100_000)
    shell: bool = Field(False, description="Run the command in sh, for pipes, globs and variables")
    timeout: int = Field(30_000, ge=1, le=86_400_000, description="Milliseconds")

    @model_validator(mode="after")
    def _has_argv(self) -> Self:
        self.argv()
        return self

    def argv(self) -> list[str]:
        return ["sh", "-c", self.command] if self.shell else split_command(self.command)

    def shell_warning(self) -> str:
        """Without a shell, `rm a && ls b` removes b too. Empty if the command does not look meant for one."""
        found = None if self.shell else _OPERATOR.search(_QUOTED.sub("", self.command))
        if not found:
            return ""
        return (
            f"No shell reads this, so `{found[0]}` and all after it are arguments of {self.argv()[0]}. "
            "For a pipe, a redirection or several commands, set shell=true."
        )
