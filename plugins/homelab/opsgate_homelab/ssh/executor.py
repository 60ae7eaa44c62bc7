"""The executor for hosts that are reached over SSH: one connection each, shared by all calls."""

import asyncio
import itertools
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass

import asyncssh

from opsgate import Command, Completed, Executor, Failed, Host, MissingProgram, NotFound, Unreachable, supervise
from opsgate_homelab.settings import HomelabSettings
from opsgate_homelab.ssh.channels import ChannelOpener
from opsgate_homelab.ssh.connection import HostConnection
from opsgate_homelab.ssh.forwarding import forward_socket, open_port
from opsgate_homelab.ssh.login import SSHConnection
from opsgate_homelab.ssh.remote import NO_FOLDER, NO_PROGRAM, RemoteProcess, connection_lost, script

MAX_COMMANDS = 9
"""sshd allows ten sessions on a connection by default, and one is kept spare."""


@dataclass(frozen=True)
class _ForwardedSocket:
    connection: SSHConnection
    local_path: str
    listener: asyncio.Server


class SSHExecutor(Executor):
    def __init__(self, host: Host, settings: HomelabSettings) -> None:
        self._host = host
        self._settings = settings
        self._host_connection = HostConnection(host, settings)
        self._channels = ChannelOpener(host.name, self._host_connection)
        self._command_limit = asyncio.Semaphore(MAX_COMMANDS)
        self._folder: str | None = None
        self._forwards: dict[str, _ForwardedSocket] = {}
        self._forwarding = asyncio.Lock()
        self._socket_numbers = itertools.count()

    async def run(self, command: Command) -> Completed:
        # A command sent on a dead connection has an unknown outcome, so the host must answer a ping first.
        await self._host_connection.connection(max_age=0)
        async with self._command_limit:
            channel = await self._channels.open(max(command.timeout, self._settings.connect_timeout))
            process = RemoteProcess(channel, self._host.name, command.timeout)
            with suppress(BrokenPipeError):  # a login shell that ended at once is reported below
                channel.stdin.write(script(command))
            self._channels.open_spare()
            done = await supervise(command, process)
        self._host_connection.mark_alive()
        if not process.stdout.started:
            printed = (process.stdout.skipped + process.stderr.skipped).decode(errors="replace").strip()[-300:]
            raise Unreachable(f"The account on {self._host.name} cannot run `sh`: {printed}", "Give it a login shell.")
        if done.exit_code == 127 and done.stderr.endswith(NO_FOLDER):
            raise NotFound(f"Cannot enter the folder {command.cwd}.", "Check the path.")
        if done.exit_code == 127 and done.stderr.endswith(NO_PROGRAM):
            raise MissingProgram(f"{command.argv[0]} was not found.", "Install it, or put it on the PATH.")
        return done

    async def forward(self, socket: str) -> str:
        connection = await self._host_connection.connection()
        async with self._forwarding:
            old = self._forwards.get(socket)
            if old and old.connection is connection:
                return old.local_path
            await self.run(Command(["true"]))  # until a session has run, OpenSSH 9.6 delays forwarded data by 40 ms
            self._folder = self._folder or tempfile.mkdtemp(prefix="opsgate-")
            path = os.path.join(self._folder, f"{next(self._socket_numbers)}.sock")
            self._forwards[socket] = _ForwardedSocket(connection, path, await forward_socket(connection, path, socket))
            if old:
                old.listener.close()
            return path

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        connection = await self._host_connection.connection()
        try:
            return await open_port(connection, port)
        except asyncssh.ChannelOpenError as error:
            if connection.is_closed():
                raise connection_lost(self._host.name) from error
            if error.code == asyncssh.OPEN_CONNECT_FAILED:
                raise ConnectionRefusedError(error.reason) from error
            hint = "Set AllowTcpForwarding to `local` in its sshd_config, or run curl there with scout exec."
            raise Failed(f"The sshd of {self._host.name} does not forward connections.", hint) from error

    async def aclose(self) -> None:
        for forward in self._forwards.values():
            forward.listener.close()
        self._channels.drop_spare()
        await self._host_connection.aclose()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
