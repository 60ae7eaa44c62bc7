"""Sockets on the gateway's machine that lead to a socket or port on a host.

These use asyncssh's forwarders with one correction. When the local end closes, asyncssh goes on writing to it all
the packets that it has already received, and asyncio logs a warning for each of those writes.
"""

import asyncio
import socket
from functools import partial
from typing import Any, cast

from asyncssh import SSHClientConnection
from asyncssh.forward import SSHForwarder, SSHLocalPathForwarder


class _Forwarder(SSHForwarder):
    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            super().write(data)


class _PathForwarder(_Forwarder, SSHLocalPathForwarder):
    """Opens a channel to the host's socket for each local client."""


async def forward_socket(connection: SSHClientConnection, local_path: str, remote_path: str) -> asyncio.Server:
    """Listen at `local_path`, as `ssh -L` does, until the caller closes the server."""
    open_channel = partial(connection.create_unix_connection, remote_path=remote_path)
    loop = asyncio.get_running_loop()
    return await loop.create_unix_server(lambda: _PathForwarder(connection, open_channel), local_path)


async def open_port(connection: SSHClientConnection, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect to a port on the host's loopback. The streams are on a real socket, so they can start TLS."""
    caller_end, relay_end = socket.socketpair()
    _, relay = await asyncio.get_running_loop().create_connection(_Forwarder, sock=relay_end)
    try:
        await connection.create_connection(lambda: cast(Any, SSHForwarder(relay)), "localhost", port)
    except BaseException:
        relay.close()
        caller_end.close()
        raise
    return await asyncio.open_connection(sock=caller_end)
