"""HTTP whose connections start on a host, so that names and `localhost` mean what they mean there."""

import asyncio
import ipaddress
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpcore2

from opsgate import Executor, Failed, Host, OpsError
from opsgate_homelab.registries.errors import NoConnection, RegistryError

CONNECT_SECONDS = 5
IDLE_SECONDS = 60
MAX_CONNECTIONS = 16
MAX_ANSWER_BYTES = 4 * 2**20

_NETWORK_ERRORS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.UnsupportedProtocol, OSError, ValueError)


@dataclass(frozen=True)
class HttpAnswer:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes


def is_loopback(hostname: str | None) -> bool:
    try:
        return ipaddress.ip_address(hostname or "").is_loopback
    except ValueError:
        return hostname == "localhost"


class HostHttp:
    """A pool of connections, for `Machine.keep`. It follows no redirect."""

    def __init__(self, host: Host, executor: Executor) -> None:
        self._pool = httpcore2.AsyncConnectionPool(
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # or the pool would load certificates on the event loop
            max_connections=MAX_CONNECTIONS,
            keepalive_expiry=IDLE_SECONDS,
            network_backend=_HostBackend(host, executor),
        )

    async def request(self, method: str, url: str, headers: Mapping[str, str], content: bytes = b"") -> HttpAnswer:
        body = bytearray()
        try:
            sent = {"Host": urlsplit(url).netloc, "User-Agent": "opsgate", **headers}
            async with self._pool.stream(method, url, headers=[*sent.items()], content=content or None) as response:
                async for chunk in response.aiter_stream():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise RegistryError(f"its answer is over {MAX_ANSWER_BYTES // 2**20} MiB")
        except ssl.SSLCertVerificationError as error:
            raise NoConnection(f"the gateway does not trust its certificate: {error.verify_message}") from error
        except _NETWORK_ERRORS as error:  # whose words may quote a header, and so a token
            raise RegistryError(f"the exchange failed ({type(error).__name__})") from None
        received = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        return HttpAnswer(url, response.status, received, bytes(body))

    async def aclose(self) -> None:
        await self._pool.aclose()


class _HostBackend(httpcore2.AsyncNetworkBackend):
    """The `timeout` arguments are unused here and below: each question to a registry has one time limit."""

    def __init__(self, host: Host, executor: Executor) -> None:
        self._host = host
        self._executor = executor

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> httpcore2.AsyncNetworkStream:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return _HostStream(*await self._connect(host, port))
        except OSError as error:
            raise NoConnection(f"{self._host.name} cannot connect to {host}:{port}") from error
        except OpsError as error:
            raise NoConnection(error.message.removesuffix(".")) from error

    async def _connect(self, address: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if not self._host.is_local:
            from opsgate_homelab.ssh.executor import SSHExecutor  # a gateway with no SSH host never imports asyncssh

            if isinstance(self._executor, SSHExecutor):
                return await self._executor.connect(port, address)
        if address in ("localhost", "127.0.0.1", "::1"):
            return await self._executor.connect(port)
        if self._host.is_local:
            return await asyncio.open_connection(address, port)
        raise Failed(f"The executor of {self._host.name} reaches only that host's own ports.")


class _HostStream(httpcore2.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._writer.write(buffer)
        await self._writer.drain()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        try:
            tls = await asyncio.to_thread(_tls_context, verifies=not is_loopback(server_hostname))
            await self._writer.start_tls(tls, server_hostname=server_hostname)
        except BaseException:
            await self.aclose()
            raise
        return self

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def get_extra_info(self, info: str) -> Any:
        """The pool asks `is_readable` of an idle connection, to learn whether the server has closed it."""
        return self._reader.at_eof() or self._writer.is_closing() if info == "is_readable" else None


@cache
def _tls_context(*, verifies: bool) -> ssl.SSLContext:
    """Docker too takes any certificate on loopback."""
    if verifies:
        return ssl.create_default_context()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
