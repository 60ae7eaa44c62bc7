"""Every call runs as a task of its own, so that one that outlasts its request can go on as a job."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from opsgate.model.errors import Cancelled
from opsgate.output.masking import Masker
from opsgate.output.reply import Reply
from opsgate.state.database import new_id

KEEP_FINISHED = 100
"""For each caller."""
OUTPUT_BYTES = 2**16
SHOWN_OUTPUT = 4000

Progress = Callable[[str], Awaitable[None]]

_stoppable_job: ContextVar[str] = ContextVar("stoppable_job", default="")
"""Its id, and not the job, since a timer that is set inside keeps this for as long as it lives."""


class Job:
    task: asyncio.Task[Reply]

    def __init__(self, caller: str, progress: Progress | None, masker: Masker) -> None:
        self.id = new_id("j")
        """That of its run, once it has one."""
        self.caller = caller
        self.action = ""
        self.started = time.time()
        self.ended: float | None = None
        self.progress = progress
        self.masker = masker
        self.output = bytearray()
        """The end of what it has reported so far, not yet masked."""
        self.applying = False
        """Whether its change has begun."""
        self.stopping = False
        """Whether it was told to stop after that."""
        self._is_going_back = False
        self.is_recorded = False
        self.is_awaited = True
        """Whether its request is still there to take the reply."""
        self.can_ask = True
        """Whether its front end puts a question to a person. If not, the owner gets a message."""
        self.only_watches = False
        """If so, it waits for another call's run, and ends with its request."""
        self.is_idle = False
        """If so, it waits for a person or a detached command, and a gateway that is closing need not wait for it."""
        self.stays_inline = False
        """If so, its request waits for it however long it takes."""
        self.early_reply: asyncio.Future[Reply] | None = None
        self._stoppable: set[asyncio.Timeout] = set()

    def record(self, data: bytes) -> None:
        self.output += data
        if len(self.output) > OUTPUT_BYTES * 2:
            del self.output[: max(self.output.find(b"\n", -OUTPUT_BYTES) + 1, len(self.output) - OUTPUT_BYTES)]

    def shown_output(self) -> str:
        """It takes a while, so call it in a thread."""
        return self.masker.text(bytes(self.output).decode(errors="replace"))[-SHOWN_OUTPUT:]

    def reply_early(self, reply: Reply) -> None:
        """Answer the request, if it still waits, and go on."""
        if self.early_reply and not self.early_reply.done():
            self.early_reply.set_result(reply)

    def stop(self) -> None:
        """Until a change has begun this cancels the task. After that it stops only what is `stoppable`."""
        self.progress = None
        if not self.applying:
            if not self.task.cancelling():
                self.task.cancel()
            return
        self.stopping = not self._is_going_back
        for block in self._stoppable:
            if self.stopping and not block.expired():
                block.reschedule(0)

    def go_back(self) -> None:
        """From here on it takes its own steps back, and no `stop` holds that up."""
        self._is_going_back, self.stopping = True, False

    def raise_if_stopping(self) -> None:
        if self.stopping:
            raise Cancelled("The call was cancelled before this began.")

    @asynccontextmanager
    async def stoppable(self) -> AsyncIterator[None]:
        # Until a change begins, all is stoppable. In another block, a second cancellation would cut clean-up short.
        if not self.applying or _stoppable_job.get() == self.id:
            yield
            return
        self.raise_if_stopping()
        block, outside = asyncio.timeout(None), _stoppable_job.set(self.id)
        self._stoppable.add(block)
        try:
            async with block:
                yield
        except TimeoutError:
            if not block.expired():
                raise
            raise Cancelled("The call was cancelled, and what was running has been stopped.") from None
        finally:
            self._stoppable.discard(block)
            _stoppable_job.reset(outside)


def still_running(job: str) -> Reply:
    return Reply(job=job, notes=[f"Still running. For its result, call {how_to_wait(job)}."])


def how_to_wait(job: str) -> str:
    return f"gateway with action=job subaction=get id={job} wait_seconds=40"


class Jobs:
    def __init__(self) -> None:
        self.detached: dict[str, Job] = {}
        """Calls that went on after their request was answered, oldest first."""
        self._running: set[Job] = set()

    @property
    def tasks(self) -> list[asyncio.Task[Reply]]:
        """Of the calls that are running."""
        return [job.task for job in self._running]

    async def run(self, job: Job, work: Coroutine[Any, Any, Reply], inline_seconds: float | None) -> Reply:
        """The call's reply or, if it goes on as a job, one that says so."""
        # A task is cancelled once, unlike an anyio scope, so clean-up in an action's `finally` can still await.
        job.task = asyncio.create_task(work)
        job.early_reply = early = asyncio.get_running_loop().create_future()
        self._running.add(job)
        job.task.add_done_callback(lambda _: self._ended(job))
        try:
            await asyncio.wait([job.task, early], timeout=inline_seconds, return_when=asyncio.FIRST_COMPLETED)
            if job.stays_inline and not job.task.done():
                await asyncio.wait([job.task])
        except asyncio.CancelledError:
            job.is_awaited = False
            with suppress(asyncio.CancelledError):
                await self.cancel(job)
            raise
        if job.task.done():
            return job.task.result()
        job.progress, job.is_awaited = None, False
        if job.only_watches:
            job.stop()
        else:
            own = [id_ for id_, other in self.detached.items() if other.caller == job.caller and other.task.done()]
            for finished in own[:-KEEP_FINISHED]:
                del self.detached[finished]
            self.detached[job.id] = job
        return early.result() if early.done() else still_running(job.id)

    def _ended(self, job: Job) -> None:
        job.ended = time.time()
        self._running.discard(job)

    async def cancel(self, job: Job) -> None:
        """Returns once it has finished or gone back."""
        job.stop()
        await asyncio.wait([job.task])

    async def aclose(self, finish_changes: bool) -> None:
        if not finish_changes:
            for job in self._running:
                job.is_awaited = False
        while self._running:
            for job in self._running:
                if job.is_idle or not (finish_changes and job.applying):
                    job.stop()
            await asyncio.wait([job.task for job in self._running], timeout=0.2)
