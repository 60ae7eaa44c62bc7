"""Channels that run the wrapper and wait for its line. Nothing has run until then, so any of them may be dropped."""

import asyncio
import time

import asyncssh

from opsgate import Unreachable
from opsgate_homelab.ssh.connect import Connection
from opsgate_homelab.ssh.line import Line
from opsgate_homelab.ssh.remote import WRAPPER

Channel = asyncssh.SSHClientProcess[bytes]

RETRY_SECONDS = 0.02
STALL_SECONDS = 0.5
"""A channel that takes longer to open raises the question whether the host still answers."""
SPARE_SECONDS = 60


class Channels:
    """Starting a session and its login shell is most of a short command's time, so one is started ahead."""

    def __init__(self, host: str, line: Line) -> None:
        self._host = host
        self._line = line
        self._spare: tuple[Connection, asyncio.Future[Channel], asyncio.TimerHandle] | None = None

    async def open(self, seconds: float) -> Channel:
        give_up_at = time.monotonic() + seconds
        while True:
            connection = await self._line.connection()
            if time.monotonic() > give_up_at:
                raise Unreachable(f"{self._host} does not start commands.", "Check its load and its sshd.")
            try:
                return await self._opened(connection, self._take_spare(connection) or _start(connection), give_up_at)
            except (asyncssh.Error, OSError):  # sshd frees a session's slot late, or the link has gone
                await asyncio.sleep(RETRY_SECONDS)

    def prepare(self) -> None:
        """Start the next command's channel."""
        if self._spare is None and (connection := self._line.current()):
            expiry = asyncio.get_running_loop().call_later(SPARE_SECONDS, self.drop_spare)
            self._spare = connection, _start(connection), expiry

    def drop_spare(self) -> None:
        self._take_spare(None)

    def _take_spare(self, wanted: Connection | None) -> asyncio.Future[Channel] | None:
        if self._spare is None:
            return None
        (connection, opening, expiry), self._spare = self._spare, None
        expiry.cancel()
        has_ended = opening.done() and (not _succeeded(opening) or opening.result().is_closing())
        if connection is wanted and not has_ended:
            return opening
        opening.add_done_callback(_discard)
        return None

    async def _opened(self, connection: Connection, opening: asyncio.Future[Channel], give_up_at: float) -> Channel:
        # Cancelling asyncssh midway would leave the channel open for good, in one of sshd's ten slots.
        try:
            while not opening.done() and not (await asyncio.wait([opening], timeout=STALL_SECONDS))[0]:
                if await self._line.connection() is not connection or time.monotonic() > give_up_at:
                    raise TimeoutError
            return opening.result()
        except BaseException:
            opening.add_done_callback(_discard)
            raise


def _start(connection: Connection) -> asyncio.Future[Channel]:
    opening: asyncio.Future[Channel] = asyncio.ensure_future(
        connection.create_process(WRAPPER, encoding=None, request_pty=False)
    )
    opening.add_done_callback(_succeeded)  # or asyncio would log the failure of a spare that nobody took
    return opening


def _succeeded(opening: asyncio.Future[Channel]) -> bool:
    return not opening.cancelled() and opening.exception() is None


def _discard(opening: asyncio.Future[Channel]) -> None:
    if _succeeded(opening):
        opening.result().channel.abort()
