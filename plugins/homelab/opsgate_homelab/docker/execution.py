"""A command inside a container, as a process that `supervise` can read, time and stop."""

import asyncio
import secrets
from collections.abc import Sequence

from opsgate import Command, Completed, OpsError, TimedOut, supervise
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container
from opsgate_homelab.docker.streams import Frames

MARK = "OPSGATE_EXEC"
POLL_SECONDS = 0.02

# The API cannot end an exec, and closing its connection leaves it running. So it carries a mark in its
# environment, which its children inherit, and a second exec ends whatever has the mark, with its process group.
_KILL_MARKED = """
signal() {
  found=1
  for file in $(grep -ls "$2" /proc/[0-9]*/environ); do
    pid=${file#/proc/}; pid=${pid%/environ}; found=0
    kill -"$1" "-$pid" || kill -"$1" "$pid"
  done
  return $found
}
signal TERM "$1" && sleep 1 && signal KILL "$1"
"""


async def run_inside(engine: Engine, container: Container, command: Command, user: str | None) -> Completed:
    """Run to the end, whatever the exit code. A time-out or cancellation ends it, if the container has sh and grep."""
    process = _ContainerProcess(engine, container, user, command.timeout)
    await process.start(command.argv, command.cwd)
    try:
        return await supervise(command, process)
    except TimedOut as error:
        if not process.was_stopped:
            error.message = f"{command.argv[0]} did not finish within {command.timeout:g} s, and could not be stopped."
            error.hint = f"It may still run in {container.name}: container top shows it, and a restart ends it."
        raise


class _ContainerProcess:
    def __init__(self, engine: Engine, container: Container, user: str | None, seconds: float) -> None:
        self._engine = engine
        self._container = container
        self._user = user
        self._seconds = seconds + engine.machine.context.limits.timeout
        self._mark = f"{MARK}={secrets.token_hex(8)}"
        self.stdout = asyncio.StreamReader()
        self.stderr = asyncio.StreamReader()
        self.was_stopped = False

    async def start(self, argv: Sequence[str], folder: str | None) -> None:
        self._id = await self._create(argv, Env=[self._mark], WorkingDir=folder)
        self._reading = asyncio.create_task(self._read())

    async def write(self, data: bytes) -> None:
        raise BrokenPipeError

    def end_input(self) -> None:
        """It has no input."""

    async def wait(self) -> int:
        await self._reading
        return await self._exit_code()

    async def stop(self) -> None:
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)
        try:
            killer_id = await self._create(["sh", "-c", _KILL_MARKED, "sh", self._mark])
            async with self._engine.stream("POST", f"/exec/{killer_id}/start", body={}) as chunks:
                async for _ in chunks:
                    pass
            async with asyncio.timeout(1):
                await self._exit_code()
        except (OpsError, TimeoutError):
            return
        self.was_stopped = True

    async def _create(self, argv: Sequence[str], **settings: object) -> str:
        body = {"Cmd": list(argv), "User": self._user, "AttachStdout": True, "AttachStderr": True, **settings}
        return str((await self._engine.call("POST", f"/containers/{self._container.id}/exec", body=body))["Id"])

    async def _read(self) -> None:
        frames = Frames()
        try:
            async with self._engine.stream("POST", f"/exec/{self._id}/start", body={}, timeout=self._seconds) as chunks:
                async for chunk in chunks:
                    for stream, data in frames.feed(chunk):
                        (self.stderr if stream == "stderr" else self.stdout).feed_data(data)
        finally:
            self.stdout.feed_eof()
            self.stderr.feed_eof()

    async def _exit_code(self) -> int:
        """The output can end before the process does, as it also does when the link breaks."""
        pause = POLL_SECONDS
        while (state := await self._engine.get(f"/exec/{self._id}/json"))["Running"] or state["ExitCode"] is None:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)
        return int(state["ExitCode"])
