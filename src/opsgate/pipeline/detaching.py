"""Following a run's detached commands: from the call that started them, or from any later one."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from opsgate.hosts.context import Context
from opsgate.hosts.detached import Detached, Sighting
from opsgate.hosts.machine import Machine
from opsgate.model.errors import ConnectionLost, Failed, OpsError, OutcomeUnknown, TimedOut
from opsgate.model.results import CommandOutput, Outcome, Page
from opsgate.model.tasks import together
from opsgate.output.reply import Reply
from opsgate.pipeline.jobs import Job, still_running
from opsgate.pipeline.runs import Run

WAIT_SECONDS = 2
"""How long the host holds each look, and so how old the output may be."""


class CollectedOutput(CommandOutput):
    json_only: ClassVar = ("command", "path")

    path: str


async def follow(run: Run, job: Job, machine: Machine, command: Detached, *, sudo: bool, early: bool) -> CommandOutput:
    """If the call is stopped, the command is left to run, and stays in the run's record."""
    await run.set_detached([*run.detached, command])
    try:
        with suppress(ConnectionLost, TimedOut):  # its folder will tell whether it started
            await command.start(machine, sudo=sudo)
    except OpsError:
        await run.set_detached([other for other in run.detached if other != command])
        raise
    if early and not run.has_steps:  # a caller that waits must not leave before the later steps
        job.reply_early(still_running(job.id))
    job.is_idle = True
    async with job.stoppable():
        while (last := await _look(job, machine, command)) is None or last.state == "running":
            job.is_idle = True
            await asyncio.sleep(0 if last else WAIT_SECONDS)
    job.is_idle = False
    return command.ending(last)


async def _look(job: Job, machine: Machine, command: Detached) -> Sighting | None:
    try:
        seen = await command.look(machine, WAIT_SECONDS)
    except OpsError as error:  # whatever keeps it from being seen, the command runs on
        if not job.output.endswith(line := f"[{error.message}]\n".encode(errors="replace")):
            job.record(line)
        return None
    job.output.clear()
    job.record(output_of([seen]).encode())
    return seen


def output_of(sightings: Sequence[Sighting]) -> str:
    return "".join(seen.output.stdout + seen.output.stderr for seen in sightings)


async def remove(context: Context, commands: Sequence[Detached]) -> None:
    async def on_host(command: Detached) -> None:
        try:
            await command.remove(context.machine(command.host))
        except OpsError as error:
            context.note(f"{command.folder} is left over on {command.host}. {error.message}")

    await together(map(on_host, commands))


def reply_for(commands: Sequence[Detached], sightings: Sequence[Sighting]) -> Reply:
    """For commands that have all ended after their own gateway did."""
    outcomes = [_outcome(command, seen) for command, seen in zip(commands, sightings, strict=True)]
    error = next((outcome.error for outcome in outcomes if outcome.error), None)
    if len(outcomes) > 1:
        return Reply(Page(items=outcomes), error)
    return Reply(outcomes[0].result if error else outcomes[0], error)


def _outcome(command: Detached, seen: Sighting) -> Outcome:
    result = CollectedOutput(path=command.cwd, **dict(seen.output))
    try:
        if code := command.ending(seen).exit_code:
            raise Failed(f"The command exited with code {code} on {command.host}.")
        if not command.is_last:
            raise OutcomeUnknown(
                f"The command succeeded on {command.host}, but its gateway had gone. What came after was not done.",
                "Repeat the call that started it, which plans what is left.",
            )
    except OpsError as error:
        return Outcome(host=command.host, outcome="failed", result=result, error=error.problem())
    effects = [f"run in {command.cwd}: {command.command}"]
    return Outcome(host=command.host, outcome="done", effects=effects, result=result)
