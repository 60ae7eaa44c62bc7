"""The executor for hosts that are reached over SSH: one connection each, shared by all calls."""

import asyncio
import itertools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

import asyncssh

from opsgate import Command, Completed, Executor, Failed, Host, MissingProgram, NotFound, Unreachable, supervise
from opsgate_homelab.settings import HomelabSettings
from opsgate_homelab.ssh.connection import STALL_SECONDS, HostConnection
from opsgate_homelab.ssh.forwarding import forward_socket, open_port, relay_program
from opsgate_homelab.ssh.login import SSHConnection
from opsgate_homelab.ssh.process import RemoteProcess, connection_lost
from opsgate_homelab.ssh.scripts import NO_FOLDER, NO_PROGRAM
from opsgate_homelab.ssh.shells import Shell, Shells

RELAY_SECONDS = 30


@dataclass(frozen=True)
class _LocalSocket:
    connection: SSHConnection
    path: str
    listener: asyncio.Server


class _Unheard(Exception):
    """A read got no answer at all, from a shell or a connection that had gone."""


class SSHExecutor(Executor):
    takes_preconditions = True

    def __init__(self, host: Host, settings: HomelabSettings) -> None:
        self._host = host
        self._settings = settings
        self._host_connection = HostConnection(host, settings)
        self._shells = Shells(host.name, self._host_connection)
        self._has_read = False
        self._folder: str | None = None
        self._sockets: dict[str | tuple[str, ...], _LocalSocket] = {}
        self._listening = asyncio.Lock()
        self._socket_numbers = itertools.count()

    async def run(self, command: Command) -> Completed:
        if command.repeatable and isinstance(command.stdin, bytes):
            try:
                return await self._send(command, unchecked=True)
            except _Unheard:
                await self._host_connection.checked(max_age=0)
        elif not command.host_just_answered:
            # A change that is sent on a dead connection has an unknown outcome, so the host must answer a ping first.
            await self._host_connection.checked(max_age=0)
        return await self._send(command, unchecked=False)

    async def forward(self, socket: str) -> str:
        return await self._local_socket(socket, partial(forward_socket, remote_path=socket))

    async def relay(self, argv: Sequence[str]) -> str:
        return await self._local_socket(tuple(argv), lambda _, path: relay_program(self._last_turn, path, argv))

    async def connect(self, port: int, address: str = "localhost") -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """The host resolves `address`, and makes the connection."""
        connection = await self._host_connection.checked()
        try:
            return await open_port(connection, address, port)
        except asyncssh.ChannelOpenError as error:
            if connection.is_closed():
                raise connection_lost(self._host.name) from error
            if error.code == asyncssh.OPEN_CONNECT_FAILED:
                raise ConnectionRefusedError(error.reason) from error
            hint = "Set AllowTcpForwarding to `local` in its sshd_config, or run curl there with scout exec."
            raise Failed(f"The sshd of {self._host.name} does not forward connections.", hint) from error

    async def aclose(self) -> None:
        for socket in self._sockets.values():
            socket.listener.close()
        self._shells.close_idle()
        await self._host_connection.aclose()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @asynccontextmanager
    async def _last_turn(self) -> AsyncIterator[Shell]:
        """A shell for a relay, with others started for those that follow."""
        async with self._shells.one(RELAY_SECONDS) as shell:
            shell.is_free = False
            self._shells.start_for_reads()
            self._shells.start_spare()
            yield shell

    async def _send(self, command: Command, *, unchecked: bool) -> Completed:
        async with self._shells.one(max(command.timeout, self._settings.connect_timeout)) as shell:
            shell.is_free = False
            process = RemoteProcess(shell.channel, self._host.name, command)
            # A host that gets one read, for its home folder, and then only changes has no use for many shells.
            if command.repeatable and self._has_read:
                self._shells.start_for_reads()
            self._has_read |= command.repeatable
            if not process.leaves_shell:
                self._shells.start_spare()
            if unchecked:
                done = await self._unless_unheard(shell, process)
            else:
                done = await supervise(process.command, process)
            shell.is_free = process.stdout.has_marked_end and process.stderr.has_marked_end
        self._host_connection.mark_alive()
        return self._judged(replace(done, command=command), process)

    async def _unless_unheard(self, shell: Shell, process: RemoteProcess) -> Completed:
        """The connection is checked only if the read is slow to start."""
        running = asyncio.ensure_future(supervise(process.command, process))
        try:
            await asyncio.wait([running], timeout=STALL_SECONDS)
            if not (running.done() or process.is_heard):
                is_replaced = await self._host_connection.checked() is not shell.connection
                if is_replaced and not process.is_heard:
                    raise _Unheard
            await asyncio.wait([running])
            if not process.is_heard and shell.has_ended and not process.is_late:
                raise _Unheard
            return running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    def _judged(self, done: Completed, process: RemoteProcess) -> Completed:
        command = done.command
        if process.stdout.unmet is not None:
            return replace(done, stdout=process.stdout.unmet, skipped=True)
        if not process.stdout.started:
            printed = (process.stdout.skipped + process.stderr.skipped).decode(errors="replace").strip()[-300:]
            raise Unreachable(f"The account on {self._host.name} cannot run `sh`: {printed}", "Give it a login shell.")
        if done.exit_code == 127 and done.stderr.endswith(NO_FOLDER):
            raise NotFound(f"Cannot enter the folder {command.cwd}.", "Check the path.")
        if done.exit_code == 127 and done.stderr.endswith(NO_PROGRAM):
            raise MissingProgram(f"{command.argv[0]} was not found.", "Install it, or put it on the PATH.")
        return done

    async def _local_socket(
        self, key: str | tuple[str, ...], listen: Callable[[SSHConnection, str], Awaitable[asyncio.Server]]
    ) -> str:
        """Its path changes when the connection does."""
        connection = await self._host_connection.checked()
        async with self._listening:
            old = self._sockets.get(key)
            if old and old.connection is connection:
                return old.path
            self._shells.start_spare()  # until a session has run, OpenSSH 9.6 delays forwarded data by 40 ms
            self._folder = self._folder or tempfile.mkdtemp(prefix="opsgate-")
            path = os.path.join(self._folder, f"{next(self._socket_numbers)}.sock")
            self._sockets[key] = _LocalSocket(connection, path, await listen(connection, path))
            if old:
                old.listener.close()
            return path
