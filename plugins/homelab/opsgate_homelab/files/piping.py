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

# The end of a channel's input would end its program, so the data comes in frames: a line with the length, and then
# the bytes. The first holds the command, and an empty one is the last. It prints what the command said, and its code.
_RECEIVE = r"""
frame() { read -r size && [ "$size" != 0 ] && dd bs="$size" count=1 iflag=fullblock 2>/dev/null; }
command=$(frame) || exit
said=$(while frame; do :; done | sh -c "$command" 2>&1); code=$?
printf %s "$said" | tail -c 500
printf '\nexit %s\n' $code
"""


@dataclass(frozen=True)
class Program:
    machine: Machine
    argv: Sequence[str]
    sudo: bool = False


async def pipe(sender: Program, receiver: Program, what: str) -> int:
    """Returns the number of bytes, once both have ended well. A slow receiver holds the sender back.

    `what` names the data in progress lines and errors.
    """
    target, argv = receiver.machine, ["sh", "-c", _RECEIVE]
    socket = await target.executor.relay(await target.as_root(argv) if receiver.sudo else argv)
    reader, writer = await asyncio.open_unix_connection(socket)
    seconds = target.context.limits.job_timeout
    try:
        async with asyncio.timeout(seconds) as patience:
            frames = _Frames(target, writer, patience, what)
            frames.send(shlex.join(receiver.argv).encode(errors="surrogateescape"))
            await together([_send(sender, frames, what), _await_end(target, reader, what)])
    except TimeoutError:
        raise TimedOut(f"The copy of {what} stood still for {seconds:g} s.", "Check both hosts.") from None
    finally:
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

    async def end(self) -> None:
        await self._flush()
        self.send(b"")

    async def _flush(self) -> None:
        if self._held and not self._writer.is_closing():
            self.send(bytes(self._held))
            with suppress(ConnectionError):  # the receiver's last words say why
                await self._writer.drain()
        self._held.clear()
        self._patience.reschedule(asyncio.get_running_loop().time() + self._context.limits.job_timeout)


async def _send(sender: Program, frames: _Frames, what: str) -> None:
    machine = sender.machine
    done = await machine.run(
        sender.argv, sudo=sender.sudo, ok=None, on_stdout=frames.add, max_bytes=1024, timeout=LONGEST_SECONDS
    )
    if done.exit_code:
        raise Failed(f"Could not read {what} on {machine.name}: {_cause(done.error_text, done.exit_code)}")
    await frames.end()


async def _await_end(target: Machine, reader: asyncio.StreamReader, what: str) -> None:
    answer = bytearray()
    with suppress(ConnectionError):
        while chunk := await reader.read(2**16):
            answer += chunk
    said, ended, code = answer.decode(errors="replace").rpartition("\nexit ")
    if not ended:
        raise ConnectionLost(f"The connection to {target.name} broke.", "Check that the host is still up.")
    if int(code):
        raise Failed(f"Could not write {what} on {target.name}: {_cause(said, int(code))}")


def _cause(said: str, code: int) -> str:
    return " ".join(said.split())[-500:] or f"exit code {code}"
