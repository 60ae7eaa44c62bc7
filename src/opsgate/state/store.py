"""All that a gateway keeps in its state folder, and the threads that keep it off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from opsgate.model.errors import log
from opsgate.model.limits import Limits
from opsgate.state.approvals import Approvals
from opsgate.state.audit import Audit
from opsgate.state.database import RETRY_SECONDS, Database, queued_at
from opsgate.state.grants import Grants
from opsgate.state.outbox import Outbox
from opsgate.state.outputs import Outputs
from opsgate.state.questions import Questions
from opsgate.state.runs import RunRecord, RunStore
from opsgate.state.sessions import Sessions
from opsgate.state.turns import Turns
from opsgate.state.undo import UndoStore
from opsgate.state.watchlist import Watchlist

P = ParamSpec("P")
T = TypeVar("T")


class State:
    """The stores' methods block. On the event loop, pass them to `read`, `write` or `write_soon`."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.database = Database(folder)
        self.audit = Audit(self.database, limits.audit_days)
        self.runs = RunStore(self.database, limits.audit_days)
        self.grants = Grants(self.database)
        self.questions = Questions(self.database, limits.audit_days)
        self.approvals = Approvals(self.database, self.runs, self.grants, self.questions)
        self.sessions = Sessions(self.database)
        self.watchlist = Watchlist(self.database)
        self.outbox = Outbox(self.database)
        self.turns = Turns(self.database)
        self.undos = UndoStore(self.database, limits.undo_days)
        self.outputs = Outputs(self.database)
        self.lock_folder = folder / "locks"
        # Each thread starts on first use, and ends when this object is collected.
        self._reader = ThreadPoolExecutor(1, "opsgate-state-reader")
        self._writer = ThreadPoolExecutor(1, "opsgate-state-writer")

    async def run(self, name: str, owner: str | None = None) -> RunRecord | None:
        """A run as it stands now, which may be expired or interrupted."""
        await self.read(self.runs.sweep)
        return await self.read(self.runs.get, name, owner)

    async def read(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await _queue(self._reader, partial(work, *args, **kwargs))

    async def write(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Writes happen in the order in which they were asked for, even if the caller is cancelled meanwhile."""
        return await asyncio.shield(_queue(self._writer, partial(work, *args, **kwargs)))

    async def write_soon(self, work: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Like `write`, but if another process holds the database, it returns and leaves the write queued."""
        written = _queue(self._writer, partial(work, *args, **kwargs))
        try:
            while not written.done() and not self.database.is_locked_out:
                await asyncio.wait([written], timeout=RETRY_SECONDS)
        finally:
            if not written.done():
                written.add_done_callback(_log_failure)
        if written.done():
            written.result()

    async def aclose(self) -> None:
        """Returns once every queued write has ended."""
        await self.write(self.database.close)


def _queue(thread: ThreadPoolExecutor, work: Callable[[], T]) -> asyncio.Future[T]:
    now = monotonic()

    def run() -> T:
        queued_at.set(now)
        return work()

    return asyncio.get_running_loop().run_in_executor(thread, run)


def _log_failure(written: asyncio.Future[Any]) -> None:
    if error := written.exception():
        log.warning("a queued write to the state was lost: %s", error)
