"""Sockets on the gateway's machine that lead to a socket, port or program on a host.

The first two use asyncssh's forwarders with one correction. When the local end closes, asyncssh goes on writing to it
all the packets that it has already received, and asyncio logs a warning for each of those writes.
"""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, cast

import asyncssh
from asyncssh import SSHClientConnection
from asyncssh.forward import SSHForwarder, SSHLocalPathForwarder

from opsgate import Unreachable
from opsgate_homelab.ssh.process import RemoteOutput
from opsgate_homelab.ssh.scripts import relay_script
from opsgate_homelab.ssh.shells import Shell

CHUNK = 2**16


class _Forwarder(SSHForwarder):
    _is_full = False

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            super().write(data)

    def pause_writing(self) -> None:
        """Not until the channel has passed on all that it holds.

        A channel that resumes grants the host a whole new window with the first packet that it passes on. If it were
        paused again at once, it would take in more with each round than it gave out.
        """
        self._is_full = True
        asyncio.get_running_loop().call_soon(self._pause_if_full)

    def resume_writing(self) -> None:
        self._is_full = False
        super().resume_writing()

    def _pause_if_full(self) -> None:
        if self._is_full:
            super().pause_writing()


class _PathForwarder(_Forwarder, SSHLocalPathForwarder):
    """Opens a channel to the host's socket for each local client."""


async def forward_socket(connection: SSHClientConnection, local_path: str, remote_path: str) -> asyncio.Server:
    """Listen at `local_path`, as `ssh -L` does, until the caller closes the server."""
    open_channel = partial(connection.create_unix_connection, remote_path=remote_path)
    loop = asyncio.get_running_loop()
    return await loop.create_unix_server(lambda: _PathForwarder(connection, open_channel), local_path)


async def relay_program(
    take_shell: Callable[[], AbstractAsyncContextManager[Shell]], local_path: str, argv: Sequence[str]
) -> asyncio.Server:
    """Listen at `local_path`, and join each client to a run of the program."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # The client sees its socket close, as a forwarded one does. Python 3.11 would log a cancellation.
            with suppress(Unreachable, OSError, asyncssh.Error, asyncio.CancelledError):
                async with take_shell() as shell:
                    shell.channel.stdin.write(relay_script(argv))
                    await _join(reader, writer, shell)
        finally:
            writer.close()

    return await asyncio.start_unix_server(serve, local_path)


async def _join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, shell: Shell) -> None:
    """Until either side ends."""

    async def up() -> None:
        while data := await reader.read(CHUNK):
            shell.channel.stdin.write(data)
            await shell.channel.stdin.drain()

    async def down() -> None:
        output = RemoteOutput(shell.channel.stdout)
        while data := await output.read(CHUNK):
            writer.write(data)
            await writer.drain()

    ways = [asyncio.create_task(up()), asyncio.create_task(down())]
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for way in ways:
            way.cancel()
        await asyncio.gather(*ways, return_exceptions=True)


async def open_port(
    connection: SSHClientConnection, address: str, port: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect from the host to that port. The streams are on a real socket, so they can start TLS."""
    caller_end, relay_end = socket.socketpair()
    _, relay = await asyncio.get_running_loop().create_connection(_Forwarder, sock=relay_end)
    try:
        await connection.create_connection(lambda: cast(Any, SSHForwarder(relay)), address, port)
    except BaseException:
        relay.close()
        caller_end.close()
        raise
    return await asyncio.open_connection(sock=caller_end)
