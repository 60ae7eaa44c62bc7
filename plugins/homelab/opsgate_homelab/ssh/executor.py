"""The executor for hosts that are reached over SSH: one connection each, shared by all calls."""

import asyncio
import os
import shutil
import tempfile

import asyncssh

from opsgate import Command, Completed, Executor, Host, MissingProgram, NotFound, Unreachable, supervise
from opsgate_homelab.settings import HomelabSettings
from opsgate_homelab.ssh.connect import connect
from opsgate_homelab.ssh.remote import NO_FOLDER, NO_PROGRAM, WRAPPER, RemoteProcess, script

MAX_CHANNELS = 9
"""sshd allows ten sessions on a connection by default."""
RETRY_SECONDS = 0.02


class SSHExecutor(Executor):
    def __init__(self, host: Host, settings: HomelabSettings) -> None:
        self._host = host
        self._settings = settings
        self._connecting: asyncio.Task[asyncssh.SSHClientConnection] | None = None
        self._channels = asyncio.Semaphore(MAX_CHANNELS)
        self._folder: str | None = None
        self._forwards: dict[str, tuple[asyncssh.SSHClientConnection, str]] = {}
        self._forwarding = asyncio.Lock()

    async def run(self, command: Command) -> Completed:
        await self._connection()
        async with self._channels:
            channel = await self._open(command.timeout)
            process = RemoteProcess(channel, self._host.name)
            channel.stdin.write(script(command))
            done = await supervise(command, process)
        if not process.stdout.started:
            said = (process.stdout.skipped + done.stderr).decode(errors="replace").strip()[-300:]
            raise Unreachable(f"The account on {self._host.name} cannot run `sh`: {said}", "Give it a login shell.")
        if done.exit_code == 127 and done.stderr.endswith(NO_FOLDER):
            raise NotFound(f"Cannot enter the folder {command.cwd}.", "Check the path.")
        if done.exit_code == 127 and done.stderr.endswith(NO_PROGRAM):
            raise MissingProgram(f"{command.argv[0]} was not found.", "Install it, or put it on the PATH.")
        return done

    async def forward(self, socket: str) -> str:
        connection = await self._connection()
        async with self._forwarding:
            if self._forwards.get(socket, (None,))[0] is not connection:
                await self.run(Command(["true"]))  # until a session has run, OpenSSH 9.6 delays forwarded data by 40 ms
                self._folder = self._folder or tempfile.mkdtemp(prefix="opsgate-")
                path = os.path.join(self._folder, f"{len(os.listdir(self._folder))}.sock")
                await connection.forward_local_path(path, socket)
                self._forwards[socket] = connection, path
            return self._forwards[socket][1]

    async def aclose(self) -> None:
        if self._connecting:
            self._connecting.cancel()
            [connection] = await asyncio.gather(self._connecting, return_exceptions=True)
            if not isinstance(connection, BaseException):
                connection.close()
                await connection.wait_closed()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _connection(self) -> asyncssh.SSHClientConnection:
        """Calls that arrive together share one attempt, and so its failure."""
        task = self._connecting
        if task is None or (task.done() and (task.cancelled() or task.exception() or task.result().is_closed())):
            task = self._connecting = asyncio.create_task(connect(self._host, self._settings))
        return await asyncio.shield(task)

    async def _open(self, seconds: float) -> asyncssh.SSHClientProcess[bytes]:
        """Nothing has run until the wrapper gets its line, so trying again is safe even for a change."""
        try:
            async with asyncio.timeout(max(seconds, self._settings.connect_timeout)):
                while True:
                    connection = await self._connection()
                    try:
                        return await connection.create_process(WRAPPER, encoding=None, request_pty=False)
                    except (asyncssh.Error, OSError):  # sshd frees a session's slot late, or the link has gone
                        await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError:
            raise Unreachable(f"{self._host.name} does not start commands.", "Check its load and its sshd.") from None
