"""One command on an SSH channel: the only place where an argv becomes shell text.

Closing a channel leaves its command running, and sshd ignores signal requests for root. So the login shell runs
a fixed wrapper, which reads the command from stdin as POSIX sh, whatever that shell is. A watcher then waits on
the same stdin, and ends the process group when the channel or the whole link goes.
"""

import asyncio
import shlex
import time
from contextlib import suppress

import asyncssh

from opsgate import EXTRA_PATH, Command, ConnectionLost, Feed

START = b"opsgate-start\n"
NO_FOLDER = b"opsgate-no-folder\n"
NO_PROGRAM = b"opsgate-no-program\n"

STOP_SECONDS = 3
"""The watcher's two between SIGTERM and SIGKILL, and one for the link."""

WRAPPER = "exec sh -c 'IFS= read -r c; eval \"$c\"'"

_KILL_GROUP = "kill -TERM 0; sleep 2; kill -KILL 0"
_WATCH = f'trap "" TERM; read x; {_KILL_GROUP}'
# Only root can signal root's processes, and sudo passes a signal on to its first child alone.
_WATCH_ROOT = f'trap "" TERM; read x; sudo -n sh -c \'trap "" TERM; {_KILL_GROUP}\'; {_KILL_GROUP}'
_WITHOUT_INPUT = "({watch}) <&3 >/dev/null 2>&1 & ({run}) </dev/null 3<&-; r=$?; kill -KILL $!; exit $r"
# EOF on stdin tells the watcher to kill the command, so input is sent with its length and no EOF. The watcher prints
# its own pid, copies that many bytes to the command, and then waits as usual.
_WITH_INPUT = "(sh -c {watch} <&3 2>/dev/null &) | {{ read w; ({run}) 3<&-; r=$?; kill -KILL $w; exit $r; }}"


def script(command: Command) -> bytes:
    """The line that `WRAPPER` reads."""
    extra_path = ":".join(EXTRA_PATH).replace("~", "$HOME")
    steps = [f'export PATH="$PATH:{extra_path}"']
    for name, value in command.env.items():
        steps.append(f"unset {shlex.quote(name)}" if value is None else f"export {shlex.quote(f'{name}={value}')}")
    if command.cwd is not None:
        folder = shlex.quote(command.cwd if command.cwd.startswith("/") else f"./{command.cwd}")
        steps.append(f"CDPATH= cd -P {folder} 2>/dev/null || {_exit_with_marker(NO_FOLDER)}")
    program = command.argv[0]
    argv = [f"./{program}" if program.startswith("-") else program, *command.argv[1:]]  # bash's exec takes options
    found = "[ -e {} ]" if "/" in argv[0] else "command -v {} >/dev/null"
    steps += [f"{found.format(shlex.quote(argv[0]))} || {_exit_with_marker(NO_PROGRAM)}", f"exec {shlex.join(argv)}"]
    run = "; ".join(steps)
    watch = _WATCH_ROOT if program == "sudo" else _WATCH
    if command.stdin:
        size = command.stdin.size if isinstance(command.stdin, Feed) else len(command.stdin)
        body = _WITH_INPUT.format(watch=shlex.quote(f"echo $$; head -c {size}; exec >&-; {watch}"), run=run)
    else:
        body = _WITHOUT_INPUT.format(watch=watch, run=run)
    mark = START.decode().strip()
    text = f"echo {mark}; echo {mark} >&2; exec 3<&0; {body}"
    if "\n" in text:  # decoding costs a fork, so other commands go as they are
        escaped = text.replace("\\", "\\\\").replace("\n", "\\n")
        text = f'eval "$(printf %b {shlex.quote(escaped)})"'
    return text.encode(errors="surrogateescape") + b"\n"


def _exit_with_marker(marker: bytes) -> str:
    return f"{{ echo {marker.decode().strip()} >&2; exit 127; }}"


def connection_lost(host: str) -> ConnectionLost:
    return ConnectionLost(f"The connection to {host} broke.", "Check that the host is still up.")


class RemoteOutput:
    """Output, without what a login script printed before `START`."""

    def __init__(self, reader: asyncssh.SSHReader[bytes]) -> None:
        self._reader = reader
        self.started = False
        self.skipped = b""

    async def read(self, n: int) -> bytes:
        with suppress(asyncssh.Error, OSError):  # a lost link shows as a missing exit status
            while not self.started and (chunk := await self._reader.read(n)):
                self.skipped, mark, rest = (self.skipped[-2000:] + chunk).partition(START)
                self.started = bool(mark)
                if rest:
                    return rest
            return await self._reader.read(n)
        return b""

    async def skip_rest(self) -> None:
        while await self.read(2**16):
            pass


class RemoteProcess:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], host: str, seconds: float) -> None:
        self._process = process
        self._host = host
        self._deadline = time.monotonic() + seconds
        self.stdout = RemoteOutput(process.stdout)
        self.stderr = RemoteOutput(process.stderr)

    async def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except asyncssh.Error as error:
            raise BrokenPipeError from error

    def end_input(self) -> None:
        """EOF would kill the command. The wrapper knows the input's length instead."""

    async def wait(self) -> int:
        await self._process.wait_closed()
        code = self._process.returncode
        if code is None:
            raise connection_lost(self._host)
        return 128 - code if code < 0 else code

    async def stop(self) -> bool | None:
        try:
            if self._process.returncode is not None and self._is_late():
                return await self._output_ends(0.1)  # the watcher has gone with the command
            with suppress(OSError):
                self._process.terminate()  # a watcher that is blocked on copying input would not see the channel close
            if not self._is_late():
                return None
            # The answer to a time-out says whether it was stopped, so that is worth a round trip.
            with suppress(OSError, asyncssh.Error):
                self._process.stdin.write_eof()
            return await self._output_ends(STOP_SECONDS)
        finally:
            self._process.channel.abort()

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    async def _output_ends(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(self.stdout.skip_rest(), self.stderr.skip_rest())
                return True
        return False
