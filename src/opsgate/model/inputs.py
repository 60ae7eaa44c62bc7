"""The models that declare an action's parameters, and the types that keep values harmless."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from opsgate.model.results import MASK

_CONTROL = re.compile("[\x00-\x1f\x7f]")


class Input(BaseModel):
    """An action's parameters. The pipeline adds `response_format`, and `dry_run` on changes."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    def hosts(self) -> str | None:
        """The hosts that the call names, as a selector. Override it where another parameter holds them."""
        return None


def _word(value: str) -> str:
    if not value:
        raise ValueError("must not be empty")
    if value.startswith("-"):
        raise ValueError("must not start with '-', which programs read as an option")
    if _CONTROL.search(value):
        raise ValueError("must not hold a newline or another control character")
    return value


def _content(value: str) -> str:
    if MASK in value:
        raise ValueError(f"holds {MASK}, which stands for a hidden secret; leave that part out of the change")
    return value


def split_command(command: str) -> list[str]:
    """A command line as an argv, by the shell's quoting rules but with nothing expanded."""
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {error}") from None
    if not argv or not argv[0]:
        raise ValueError("must name a program")
    return argv


def _command(value: str) -> str:
    split_command(value)
    return value


WORD = AfterValidator(_word)
CONTENT = AfterValidator(_content)

Word = Annotated[str, Field(max_length=4096), WORD]
"""A name, revision or time that can go into an argv: one line, and never an option."""

Content = Annotated[str, CONTENT]
"""Text bound for a file. It may be empty, it never holds a mask, and the audit trail keeps only its length."""

CommandLine = Annotated[str, Field(max_length=100_000), AfterValidator(_command)]
"""A command that `split_command` can turn into an argv."""


class HostInput(Input):
    host: Word | None = Field(None, description="Name, comma list, glob, tag:NAME or all")

    def hosts(self) -> str | None:
        return self.host


class Offset(Input):
    """For an action whose list or text is paged by size alone."""

    offset: int = Field(0, ge=0, le=2**31, description="Where the page starts: the last answer's next_offset")


class Paged(Offset):
    """For an action that returns a list."""

    limit: int = Field(20, ge=1, le=100, description="Most rows to return")
