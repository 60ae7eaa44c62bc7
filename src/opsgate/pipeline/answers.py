"""A yes is enough: a server watches for the answers to its questions, and applies the runs that are approved."""

import asyncio
import shlex
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from opsgate.model.errors import OpsError, log
from opsgate.output.reply import Question
from opsgate.pipeline.jobs import how_to_wait
from opsgate.safety.policy import Caller
from opsgate.state.approvals import question_of
from opsgate.state.locks import Claim
from opsgate.state.questions import Origin
from opsgate.state.runs import RunRecord
from opsgate.state.store import State

POLL_SECONDS = 0.25
CLIENT = "the client"
CLIENT_HEAD_START = 1
"""A yes that comes through the client is followed at once by its call, which has the progress and the cancellation."""

Resume = Callable[[str, Caller], Awaitable[None]]
"""Makes a run's call again in the background, unless someone else is at work on it."""


class AnswerWatch:
    def __init__(self, state: State, config_path: Path | None, origin: Origin, link: Callable[[str], str]) -> None:
        self.resume: Resume | None = None
        """Unset for the CLI and for embedders, whose repeated call applies the run."""
        self.untold: set[str] = set()
        """Questions that came up when no request was waiting. The next `job.get` puts them to a person."""
        self._state = state
        self._config = f" --config {shlex.quote(str(config_path))}" if config_path else ""
        self._origin = origin
        self._link = link
        self._presence: Claim | None = None
        self._expected: dict[str, Caller] = {}
        self._task: asyncio.Task[None] | None = None

    def hint(self, question: str, *, is_watched: bool) -> str:
        visit = f"open {url} or " if (url := self.url(question)) else ""
        ask = f"Ask the user to {visit}run `opsgate approve {question}{self._config}` in a terminal"
        if not is_watched:
            return f"{ask}, then repeat this same call."
        return f"{ask}. Their yes is enough. For the result, call {how_to_wait(question)}."

    def url(self, question: str) -> str:
        return self._link(f"plans/{question}")

    def question_of(self, run: RunRecord) -> Question:
        return replace(question_of(run), url=self.url(run.question or ""))

    async def origin(self, roots: list[str]) -> Origin:
        """From the first call of this until `leave`, other processes can tell that this gateway is there."""

        def arrive() -> None:
            self._presence = self._presence or self._state.questions.presence(self._origin.gateway)

        await self._state.read(arrive)
        return replace(self._origin, is_watching=bool(self.resume), roots=roots)

    def leave(self) -> None:
        if self._presence:
            self._presence.release()

    def expects(self, run: str) -> bool:
        return run in self._expected

    def expect(self, run: str, caller: Caller) -> None:
        if self.resume:
            self._expected[run] = caller
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._watch())

    async def aclose(self) -> None:
        self.resume = None
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _watch(self) -> None:
        while self._expected:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._look()
            except OpsError as error:
                log.warning("answers cannot be read: %s", error.message)
                await asyncio.sleep(5)

    async def _look(self) -> None:
        state, expected = self._state, dict(self._expected)
        await state.read(state.runs.sweep)
        unended = {run.id: run for run in await state.read(state.runs.unended)}
        for id_, caller in expected.items():
            if id_ not in unended or unended[id_].started:
                del self._expected[id_]
            elif self.resume and _is_due(unended[id_]):
                await self.resume(id_, caller)


def _is_due(run: RunRecord) -> bool:
    head_start = CLIENT_HEAD_START if run.approver == CLIENT else 0
    return run.answered is not None and abs(time.time() - run.answered) >= head_start
