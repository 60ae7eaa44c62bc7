"""Every call runs as a task of its own, so that one that outlasts its request can go on as a job."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from opsgate.output.masking import Masker
from opsgate.output.reply import Reply
from opsgate.state.database import new_id

KEEP_FINISHED = 100
"""For each caller."""
OUTPUT_BYTES = 2**16

Progress = Callable[[str], Awaitable[None]]


class Job:
    task: asyncio.Task[Reply]

    def __init__(self, caller: str, progress: Progress | None, masker: Masker) -> None:
        self.id = new_id("j")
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
        self.stays_inline = False
        """If so, its request waits for it however long it takes."""

    def record(self, data: bytes) -> None:
        self.output += data
        if len(self.output) > OUTPUT_BYTES * 2:
            del self.output[: max(self.output.find(b"\n", -OUTPUT_BYTES) + 1, len(self.output) - OUTPUT_BYTES)]


class Jobs:
    def __init__(self) -> None:
        self.detached: dict[str, Job] = {}
        """Calls that went on after their request was answered, oldest first."""
        self._running: set[Job] = set()

    async def run(self, job: Job, work: Coroutine[Any, Any, Reply], inline_seconds: float | None) -> Reply | None:
        """The reply, or None if the call goes on as a job."""
        # A task is cancelled once, unlike an anyio scope, so clean-up in an action's `finally` can still await.
        job.task = asyncio.create_task(work)
        self._running.add(job)
        job.task.add_done_callback(lambda _: self._ended(job))
        try:
            await asyncio.wait([job.task], timeout=inline_seconds)
            if job.stays_inline and not job.task.done():
                await asyncio.wait([job.task])
        except asyncio.CancelledError:
            with suppress(asyncio.CancelledError):
                await self.cancel(job)
            raise
        if job.task.done():
            return job.task.result()
        job.progress = None
        own = [other for other in self.detached.values() if other.caller == job.caller and other.task.done()]
        for finished in own[:-KEEP_FINISHED]:
            del self.detached[finished.id]
        self.detached[job.id] = job
        return None

    def _ended(self, job: Job) -> None:
        job.ended = time.time()
        self._running.discard(job)

    async def cancel(self, job: Job) -> None:
        """Returns once it has cleaned up."""
        if not job.task.cancelling():
            job.task.cancel()
        await asyncio.wait([job.task])

    async def aclose(self, finish_changes: bool) -> None:
        ending = [
            asyncio.wait([job.task]) if finish_changes and job.applying else self.cancel(job) for job in self._running
        ]
        await asyncio.gather(*ending)
