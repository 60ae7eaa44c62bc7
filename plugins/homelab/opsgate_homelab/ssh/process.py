"""One command in a host's shell, as `supervise` needs it."""

import asyncio
import sys
import time
from contextlib import suppress
from dataclasses import replace

import asyncssh

from opsgate import Command, ConnectionLost
from opsgate_homelab.ssh.scripts import END_SIGN, START, UNMET, script_for

STOP_SECONDS = 3
"""The watcher's two between SIGTERM and SIGKILL, and one for the link."""


def connection_lost(host: str) -> ConnectionLost:
    return ConnectionLost(f"The connection to {host} broke.", "Check that the host is still up.")


class RemoteOutput:
    """One stream of a command: what comes after `START`, up to the end mark or the end of the channel."""

    def __init__(self, reader: asyncssh.SSHReader[bytes], end: bytes | None = None) -> None:
        self._reader = reader
        self._end = end
        self._held = b""
        """What may be the start of the end mark."""
        self._unread = memoryview(b"")
        self.started = False
        self.skipped = b""
        """What a login script printed."""
        self.unmet: bytes | None = None
        self.after_end: bytes | None = None

    @property
    def has_marked_end(self) -> bool:
        return self.after_end is not None

    async def read(self, n: int) -> bytes:
        if not self._unread:
            self._unread = memoryview(await self._all_that_has_come())
        chunk, self._unread = self._unread[:n], self._unread[n:]
        return bytes(chunk)

    async def _all_that_has_come(self) -> bytes:
        """asyncssh grants the host a whole new window whenever a paused channel is read at all.

        Behind a slow reader that took only a part each time, the rest would pile up without end.
        """
        with suppress(asyncssh.Error, OSError):  # a lost link shows as a missing exit status
            while not self.has_marked_end and (chunk := await self._reader.read(sys.maxsize)):
                if not self.started:
                    chunk = await self._after_start(chunk)
                if chunk := await self._before_end(chunk):
                    return chunk
        held, self._held = self._held, b""
        return held

    async def skip_rest(self) -> None:
        while await self.read(2**16):
            pass

    async def _after_start(self, chunk: bytes) -> bytes:
        self.skipped, mark, rest = (self.skipped[-2000:] + chunk).partition(START)
        if UNMET in self.skipped:
            self.unmet = self.skipped.partition(UNMET)[2] + mark + rest + await self._reader.read()
            return b""
        self.started = bool(mark)
        return rest

    async def _before_end(self, chunk: bytes) -> bytes:
        if self._end is None:
            return chunk
        data, self._held = self._held + chunk, b""
        output, mark, rest = data.partition(self._end)
        if mark:
            line = rest if b"\n" in rest else rest + await self._reader.readline()
            self.after_end = line.partition(b"\n")[0] if b"\n" in line else None
            return output
        if (at := data.rfind(END_SIGN, -len(self._end))) >= 0 and self._end.startswith(data[at:]):
            data, self._held = data[:at], data[at:]
        return data


class RemoteProcess:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], host: str, command: Command) -> None:
        """This sends the command."""
        line, end = script_for(command)
        self._process = process
        self._host = host
        self._deadline = time.monotonic() + command.timeout
        self.leaves_shell = end is not None
        self.command = replace(command, stdin=b"") if self.leaves_shell else command
        """What is left to supervise. A read's input has gone with its text."""
        self.stdout = RemoteOutput(process.stdout, end)
        self.stderr = RemoteOutput(process.stderr, end)
        with suppress(BrokenPipeError):  # a login shell that ended at once shows as one that never started
            process.stdin.write(line)

    @property
    def is_heard(self) -> bool:
        return self.stdout.started or self.stderr.started or self.stdout.unmet is not None

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    async def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except asyncssh.Error as error:
            raise BrokenPipeError from error

    def end_input(self) -> None:
        """EOF would kill the command. The wrapper knows the input's length instead."""

    async def wait(self) -> int:
        if self.stdout.after_end:
            return int(self.stdout.after_end)
        await self._process.wait_closed()
        code = self._process.returncode
        if code is None:
            raise connection_lost(self._host)
        return 128 - code if code < 0 else code

    async def stop(self) -> bool | None:
        try:
            if self._process.returncode is not None and self.is_late:
                return await self._output_ends(0.1)  # the watcher has gone with the command
            with suppress(OSError):
                self._process.terminate()  # a watcher that is blocked on copying input would not see the channel close
            if not self.is_late:
                return None
            # The answer to a time-out says whether it was stopped, so that is worth a round trip.
            with suppress(OSError, asyncssh.Error):
                self._process.stdin.write_eof()
            return await self._output_ends(STOP_SECONDS)
        finally:
            self._process.channel.abort()

    async def _output_ends(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(self.stdout.skip_rest(), self.stderr.skip_rest())
                return True
        return False
