"""Running a command of the caller's choice through uv."""

import shlex
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from opsgate import CommandFailed, CommandOutput, TimedOut
from opsgate_uv.inputs import ProjectInput
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import Project

KEPT_BYTES = 2**20


class TimeoutInput(ProjectInput):
    timeout: int | None = Field(None, ge=1, le=86_400_000, description="Milliseconds. Default: limits.job_timeout")


class ProjectCommandOutput(CommandOutput):
    json_only: ClassVar = ("command",)

    project: str

    def checked(self) -> "ProjectCommandOutput":
        if self.exit_code:
            raise CommandFailed(f"The command exited with code {self.exit_code}.", output=self)
        return self


async def run_through(
    uv: Uv, words: Sequence[str], argv: Sequence[str], folder: str, timeout: int | None
) -> ProjectCommandOutput:
    """`uv WORDS -- ARGV`, whatever its exit code."""
    context = uv.context
    seconds = min(timeout / 1000, context.limits.job_timeout) if timeout else context.limits.job_timeout
    try:
        done = await uv.run(
            [*words, "--", *argv],
            cwd=folder,
            timeout=seconds,
            max_bytes=KEPT_BYTES,
            on_stdout=context.stream,
            on_stderr=context.stream,
        )
    except TimedOut as error:
        error.message = f"{argv[0]} did not finish within {seconds:g} s on {uv.machine.name}, and was stopped."
        raise
    return ProjectCommandOutput(
        project=folder, command=shlex.join(argv), exit_code=done.exit_code, stdout=done.text, stderr=done.error_text
    )


async def run_in(project: Project, argv: Sequence[str], timeout: int | None) -> ProjectCommandOutput:
    """In the project's environment as it is."""
    words = ["run", "--no-sync"]
    if project.is_script:
        python = (await project.query("python", "find", *project.script_flags)).text.rstrip("\n")
        words = ["run", "--no-project", f"--python={python}"]
    return await run_through(project.uv, words, argv, project.folder, timeout)
