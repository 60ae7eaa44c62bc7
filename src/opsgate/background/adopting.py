"""Carrying on for a gateway that has gone, as an unattended client's does when it ends.

An approved run is applied by a process of its own, started in the folder of the call, so that relative paths and
the default roots mean what they meant.
"""

import asyncio
import os
import signal
import sys
import time
from asyncio.subprocess import DEVNULL, Process
from contextlib import suppress
from typing import Literal

from opsgate.background.own_calls import ASKING_CONSOLE
from opsgate.config.load import Config
from opsgate.model.errors import Failed, log
from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call, Services
from opsgate.pipeline.job_views import JobView
from opsgate.pipeline.recall import stored
from opsgate.safety.policy import LOCAL, Caller
from opsgate.state.outbox import FRESH_SECONDS
from opsgate.state.questions import Asked
from opsgate.state.store import State

COLLECT_EVERY = 15

WhoApplies = Literal["its_gateway", "this_process", "its_repeat", "other_config", "unknown_caller"]
"""What applies a plan after a yes. With the last two, nothing does unless its call is repeated."""


def applier_of(asked: Asked, state: State, config: Config) -> WhoApplies:
    """It blocks."""
    origin = asked.origin
    if not (origin and asked.run):
        return "its_repeat"
    if state.questions.is_present(origin):
        return "its_gateway" if origin.is_watching else "its_repeat"
    if not config.path or origin.config != os.path.realpath(config.path):
        return "other_config"
    return "this_process" if caller_named(asked.caller, config) else "unknown_caller"


def caller_named(name: str, config: Config) -> Caller | None:
    """As the config has it now."""
    tokens = config.file.http.tokens if config.file.http else []
    callers = [LOCAL, ASKING_CONSOLE, *(token.caller for token in tokens)]
    callers += [schedule.caller for schedule in config.file.schedules]
    return next((caller for caller in callers if caller.name == name), None)


class Adopter:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._state = services.state
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._processes: set[Process] = set()
        self._collected = -float("inf")
        self._told: set[str] = set()
        self._is_closing = False

    async def apply_approved(self) -> None:
        state, config = self._state, self._services.config
        await state.read(state.runs.sweep)
        for run in await state.read(state.runs.approved):
            asked = None if run.id in self._workers else await state.read(state.questions.get, run.question or "")
            if asked and asked.origin and await state.read(applier_of, asked, state, config) == "this_process":
                self._workers[run.id] = asyncio.create_task(self._apply(run.id, asked.id, asked.origin.folder))

    async def see_to_the_rest(self) -> None:
        """Unsent messages, runs that were cut short, and detached commands."""
        if time.monotonic() - self._collected < COLLECT_EVERY:
            return
        self._collected = time.monotonic()
        self._services.notifier.flush()
        await self._state.read(self._state.runs.sweep)
        for run in await self._state.read(self._state.runs.unsettled, None):
            if run.id not in self._told and time.time() - (run.ended or 0) < FRESH_SECONDS:
                self._told.add(run.id)
                self._services.notices.run_ended(run.id)
        for run in await self._state.read(self._state.runs.left_on_hosts):
            if not await self._state.read(self._state.runs.is_claimed, run.id):
                await self._collect(run.id)

    async def _collect(self, run: str) -> None:
        may_have_ended = True  # if the console stops meanwhile, the end may already be stored
        try:
            may_have_ended = bool((await JobView(Call(self._services, LOCAL), run).read()).ended)
        finally:
            if may_have_ended:
                self._services.notices.run_ended(run)

    async def aclose(self) -> None:
        """Each worker stops as a gateway that serves HTTP does, at a first call of this and at a second."""
        self._is_closing = True
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGTERM)
        if self._workers:
            await asyncio.wait(self._workers.values())

    async def _apply(self, run: str, question: str, folder: str) -> None:
        # Without -P, Python would import from that folder, which may be a cloned repository.
        argv = [sys.executable, "-P", "-m", "opsgate.background.adopted", str(self._services.config.path), question]
        try:
            process = await asyncio.create_subprocess_exec(*argv, cwd=folder, stdin=DEVNULL, start_new_session=True)
        except OSError as error:
            why = f"{folder} cannot be entered: {error.strerror}"
        else:
            self._processes.add(process)
            code = await process.wait()
            # One that was stopped as it started leaves its run to the next console.
            why = f"the process for it ended with code {code}" if code and not self._is_closing else ""
            self._processes.discard(process)
        try:
            has_failed = await self._state.write(self._give_up, run, question, why) if why else False
            if has_failed:
                log.warning("the run %s was not applied: %s", run, why)
                self._services.notices.run_ended(run)
        finally:
            del self._workers[run]

    def _give_up(self, id_: str, question: str, why: str) -> bool:
        state = self._state
        failure = Failed(f"The gateway that asked has gone, and {why}. Nothing was changed.", "Make the call again.")
        if claim := state.runs.claim(id_):
            with claim:
                if (run := state.runs.get(id_)) and not run.started and not run.ended:
                    state.approvals.spend(question)
                    state.runs.end(id_, "failed", answer=stored(Reply(error=failure.problem())))
                    return True
        return False
