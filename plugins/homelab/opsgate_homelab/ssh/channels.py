"""Opening SSH channels for commands.

Each channel starts `remote.WRAPPER`, which waits for a command on stdin. Until one is sent, nothing has run, so a
channel can safely be opened early, dropped, or opened again.
"""

import asyncio
import time
from typing import NamedTuple

import asyncssh

from opsgate import Unreachable
from opsgate_homelab.ssh.connection import HostConnection
from opsgate_homelab.ssh.login import SSHConnection
from opsgate_homelab.ssh.remote import WRAPPER

Channel = asyncssh.SSHClientProcess[bytes]

RETRY_SECONDS = 0.02
STALL_SECONDS = 0.5
"""When a channel takes longer than this to open, the connection is checked."""
SPARE_SECONDS = 60


class _SpareChannel(NamedTuple):
    connection: SSHConnection
    opening: asyncio.Future[Channel]
    expiry: asyncio.TimerHandle


class ChannelOpener:
    """Starting a session and its login shell is most of a short command's time, so one is started ahead."""

    def __init__(self, host: str, host_connection: HostConnection) -> None:
        self._host = host
        self._host_connection = host_connection
        self._spare: _SpareChannel | None = None

    async def open(self, seconds: float) -> Channel:
        give_up_at = time.monotonic() + seconds
        while True:
            connection = await self._host_connection.connection()
            if time.monotonic() > give_up_at:
                raise Unreachable(f"{self._host} does not start commands.", "Check its load and its sshd.")
            try:
                opening = self._take_spare(connection) or _start(connection)
                return await self._wait_until_open(connection, opening, give_up_at)
            except (asyncssh.Error, OSError):  # sshd frees a session's slot late, or the link has gone
                await asyncio.sleep(RETRY_SECONDS)

    def open_spare(self) -> None:
        """Start the next command's channel."""
        if self._spare is None and (connection := self._host_connection.current()):
            expiry = asyncio.get_running_loop().call_later(SPARE_SECONDS, self.drop_spare)
            self._spare = _SpareChannel(connection, _start(connection), expiry)

    def drop_spare(self) -> None:
        self._take_spare(None)

    def _take_spare(self, wanted: SSHConnection | None) -> asyncio.Future[Channel] | None:
        """The spare, if it is alive and on the wanted connection. Otherwise it is closed."""
        if self._spare is None:
            return None
        connection, opening, expiry = self._spare
        self._spare = None
        expiry.cancel()
        has_ended = opening.done() and (not _succeeded(opening) or opening.result().is_closing())
        if connection is wanted and not has_ended:
            return opening
        opening.add_done_callback(_discard)
        return None

    async def _wait_until_open(
        self, connection: SSHConnection, opening: asyncio.Future[Channel], give_up_at: float
    ) -> Channel:
        # Cancelling asyncssh midway would leave the channel open for good, in one of sshd's ten slots.
        try:
            while not opening.done():
                await asyncio.wait([opening], timeout=STALL_SECONDS)
                if opening.done():
                    break
                if await self._host_connection.connection() is not connection or time.monotonic() > give_up_at:
                    raise TimeoutError
            return opening.result()
        except BaseException:
            opening.add_done_callback(_discard)
            raise


def _start(connection: SSHConnection) -> asyncio.Future[Channel]:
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
