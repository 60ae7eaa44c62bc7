"""A pipe of any length from a program on one host to a program on another, through the gateway."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from opsgate import ConnectionLost, Failed, Machine, TimedOut, together
from opsgate_homelab.files.entries import human

FRAME_BYTES = 2**20
PROGRESS_BYTES = 64 * 2**20
LONGEST_SECONDS = 7 * 86400
"""It ends sooner if nothing moves for `limits.job_timeout`."""
STOP_SECONDS = 5
"""How long a receiver gets to end once the copy has failed."""

# The end of a channel's input would end its program, so the data comes in frames: a line with the length, and then
# the bytes. The first holds the command, and an empty one is the last. If the input ends before that, or says "stop",
# the command is killed, so that it cannot take a part for the whole. Then come its words, its code and a NUL.
# A socket that closes with input unread may lose its output too, so the rest is read.
_RECEIVE = r"""
frame() { dd bs="$size" count=1 iflag=fullblock 2>/dev/null; }
frames() {
  while read -r size && [ "$size" != stop ]; do [ "$size" != 0 ] && frame || return; done
  kill -TERM 0
}
trap : TERM
read -r size || exit
if command=$(frame); then said=$(frames | sh -c "$command" 2>&1); code=$?
else said="its dd is missing, or lacks iflag=fullblock" code=1
fi
printf %s "$said" | tail -c 500
printf '\n%s\0' $code
exec cat >/dev/null
"""


@dataclass(frozen=True)
class Program:
    machine: Machine
    argv: Sequence[str]
    sudo: bool = False
    stdin: bytes = b""
    """For a sender."""


async def pipe(sender: Program, receiver: Program, what: str) -> int:
    """Returns the number of bytes, once both have ended well. A slow receiver holds the sender back.

    `what` names the data in progress lines and errors. If the sender fails or the call is cancelled, the receiver
    gets SIGTERM before its input ends, and is waited for.
    """
    target, argv = receiver.machine, ["sh", "-c", _RECEIVE]
    socket = await target.executor.relay(await target.as_root(argv) if receiver.sudo else argv)
    reader, writer = await asyncio.open_unix_connection(socket)
    seconds = target.context.limits.job_timeout
    ending = asyncio.create_task(_last_words(reader))
    try:
        async with asyncio.timeout(seconds) as patience:
            frames = _Frames(target, writer, patience, what)
            frames.send(shlex.join(receiver.argv).encode(errors="surrogateescape"))
            await together([_send(sender, frames, what), _await_end(receiver, ending, what)])
    except TimeoutError:
        raise TimedOut(f"The copy of {what} stood still for {seconds:g} s.", "Check both hosts.") from None
    finally:
        try:
            if not (ending.done() or writer.is_closing()):
                writer.write(b"stop\n")
                await asyncio.wait([ending], timeout=STOP_SECONDS)
        finally:
            ending.cancel()
            writer.transport.abort()
    return frames.total


class _Frames:
    def __init__(self, target: Machine, writer: asyncio.StreamWriter, patience: asyncio.Timeout, what: str) -> None:
        self.total = 0
        self._context = target.context
        self._writer = writer
        self._patience = patience
        self._what = what
        self._held = bytearray()

    def send(self, data: bytes) -> None:
        self._writer.write(b"%d\n%b" % (len(data), data))

    async def add(self, chunk: bytes) -> None:
        if (self.total + len(chunk)) // PROGRESS_BYTES > self.total // PROGRESS_BYTES:
            await self._context.progress(f"{self._what}: {human(self.total + len(chunk))}")
        self.total += len(chunk)
        self._held += chunk
        if len(self._held) >= FRAME_BYTES:
            await self._flush()
        self._patience.reschedule(asyncio.get_running_loop().time() + self._context.limits.job_timeout)

    async def end(self) -> None:
        await self._flush()
        self.send(b"")

    async def _flush(self) -> None:
        if self._held and not self._writer.is_closing():
            self.send(bytes(self._held))
            with suppress(ConnectionError):  # the receiver's last words say why
                await self._writer.drain()
        self._held.clear()


async def _send(sender: Program, frames: _Frames, what: str) -> None:
    machine = sender.machine
    done = await machine.run(
        sender.argv,
        stdin=sender.stdin,
        sudo=sender.sudo,
        ok=None,
        on_stdout=frames.add,
        max_bytes=1024,
        timeout=LONGEST_SECONDS,
        repeatable=False,
    )
    if done.exit_code:
        raise Failed(f"Could not read {what} on {machine.name}: {_cause(done.error_text, done.exit_code)}")
    await frames.end()


async def _last_words(reader: asyncio.StreamReader) -> str:
    """Empty if the connection ended without them."""
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        return (await reader.readuntil(b"\0"))[:-1].decode(errors="replace")
    return ""


async def _await_end(receiver: Program, ending: asyncio.Task[str], what: str) -> None:
    target = receiver.machine
    said, ended, code = (await asyncio.shield(ending)).rpartition("\n")
    if not ended:
        if receiver.sudo:  # a relay has no stderr, so a refusal by sudo looks like a broken link
            await target.shell(":", sudo=True, repeatable=True)
        raise ConnectionLost(f"The connection to {target.name} broke.", "Check that the host is still up.")
    if int(code):
        raise Failed(f"Could not write {what} on {target.name}: {_cause(said, int(code))}")


def _cause(said: str, code: int) -> str:
    return " ".join(said.split())[-500:] or f"exit code {code}"
