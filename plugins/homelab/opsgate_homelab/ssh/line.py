"""One host's connection: shared by all calls, checked before use, and opened again when it is lost."""

import asyncio
import time
from contextlib import suppress

from opsgate import Host, Unreachable
from opsgate_homelab.settings import HomelabSettings
from opsgate_homelab.ssh.connect import Connection, NoAnswer, connect

FRESH_SECONDS = 0.1
"""A connection that answered this recently is used without asking it again."""
PING_SECONDS = 2
"""After this long without an answer on the open connection, a new one is tried."""
GRACE_SECONDS = 0.4
"""How long a host that is known to be down has to show that it is back, before the call goes on without it."""
REMEMBER_SECONDS = 600


class Line:
    def __init__(self, host: Host, settings: HomelabSettings) -> None:
        self._host = host
        self._settings = settings
        self._connections: list[Connection] = []
        """The last is in use. An earlier one was too slow once, and may still carry a command."""
        self._attempt: asyncio.Task[Connection] | None = None
        self._down: NoAnswer | None = None
        self._answering = False
        self._started_at = self._failed_at = self._heard_at = 0.0

    async def connection(self, max_age: float = FRESH_SECONDS) -> Connection:
        """Calls that arrive together share one attempt, and so its failure."""
        now = time.monotonic()
        if now - self._heard_at < max_age and (current := self.current()):
            return current
        if self._attempt is None or self._attempt.done():
            self._started_at, self._answering = now, False
            self._attempt = asyncio.create_task(self._reach())
            self._attempt.add_done_callback(self._ended)
        attempt = self._attempt
        if (down := self._down) and now - self._failed_at < REMEMBER_SECONDS:
            await asyncio.wait([attempt], timeout=max(0, self._started_at + GRACE_SECONDS - now))
            if not attempt.done() and not self._answering:
                ago = f"That was {now - self._failed_at:.0f} s ago, and it is being tried again."
                raise Unreachable(f"{down.message} {ago}", down.hint)
        return await asyncio.shield(attempt)

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    async def aclose(self) -> None:
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        for connection in self._connections:
            connection.close()
        for connection in self._connections:
            await connection.wait_closed()

    def current(self) -> Connection | None:
        return self._connections[-1] if self._connections and not self._connections[-1].is_closed() else None

    async def _reach(self) -> Connection:
        """An open connection may be dead without a word, after a reboot, a suspend or a change of network."""
        if (old := self.current()) is None:
            return await self._open()
        ping = asyncio.create_task(_answers(old))
        try:
            await asyncio.wait([ping], timeout=min(PING_SECONDS, self._settings.connect_timeout))
            if ping.done() and ping.result():
                return old
            new = await self._open()
            if ping.done() and ping.result():
                self._connections.pop().close()
                return old
            return new
        finally:
            ping.cancel()

    async def _open(self) -> Connection:
        new = await connect(self._host, self._settings, self._answered)
        self._connections = [*(kept for kept in self._connections if not kept.is_closed()), new]
        return new

    def _answered(self) -> None:
        self._answering = True

    def _ended(self, attempt: asyncio.Task[Connection]) -> None:
        if attempt.cancelled():
            return
        error = attempt.exception()
        self._down = error if isinstance(error, NoAnswer) else None
        if error:
            self._failed_at = time.monotonic()
        else:
            self.heard()


async def _answers(connection: Connection) -> bool:
    with suppress(OSError):
        # Any reply will do, a refusal too. asyncssh has no public way to send a keepalive and wait for it.
        await connection._make_global_request(b"keepalive@openssh.com")
    return not connection.is_closed()
