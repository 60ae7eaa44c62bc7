"""HTTP to one engine. Nothing imports this until a call needs Docker."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpcore2

from opsgate import Denied, Executor, Host, Machine, OpsError, TimedOut, Unreachable
from opsgate_homelab.docker.endpoint import CHOOSE_ANOTHER_CONTEXT, EngineEndpoint, find_endpoint
from opsgate_homelab.docker.errors import EngineDown, EngineError, connection_lost, diagnose_socket
from opsgate_homelab.docker.unix_socket import UnixSocketBackend
from opsgate_homelab.settings import HomelabSettings

MAX_REQUESTS = 32
"""At once on one host. Each holds a connection, and so an SSH channel and two file descriptors."""
IDLE_SECONDS = 60
NEWEST_API = (1, 51)
"""Later versions reshape answers that are read here, such as /system/df. Newer engines still speak this one."""

_CONNECTION_ERRORS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException, OSError)


class EngineConnection:
    """A pool of HTTP connections to one host's engine, shared by all calls."""

    endpoint: EngineEndpoint
    """Set by `open`. Once an engine has answered there it is fixed, so a plan is never applied to another engine."""

    def __init__(self, host: Host, executor: Executor) -> None:
        self._host = host
        self._name = host.name
        self._executor = executor
        self._has_answered = False
        self.api_version = ""
        """Empty until the engine has answered, and again once it may have been restarted."""
        self.is_podman = False
        self._pool: httpcore2.AsyncConnectionPool | None = None
        self._pool_route: tuple[EngineEndpoint, str | None] | None = None
        """The endpoint and the local socket that the pool was made for."""
        self._request_limit = asyncio.Semaphore(MAX_REQUESTS)

    async def open(self, machine: Machine) -> httpcore2.AsyncConnectionPool:
        """Make sure that the engine has answered over the current SSH connection, or say why it does not."""
        if not self._has_answered:
            found = await asyncio.to_thread(find_endpoint, self._host)
            if not self._has_answered:  # another call may have reached it meanwhile
                self.endpoint = found
        endpoint = self.endpoint
        socket = None if endpoint.certs else await self._executor.forward(endpoint.address)
        if self._pool is None or self._pool_route != (endpoint, socket):
            old_pool, self._pool = self._pool, self._new_pool(endpoint, socket)
            self._pool_route = endpoint, socket
            self.api_version = ""
            if old_pool:
                await old_pool.aclose()
        if not self.api_version:
            await self._negotiate_version(self._pool, socket, machine)
            self._has_answered = True
        return self._pool

    @asynccontextmanager
    async def request(
        self,
        machine: Machine,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Any,
        headers: Mapping[str, str],
        seconds: float,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The response's body, in chunks. The time limit covers reading it."""
        pool = await self.open(machine)
        target = f"/v{self.api_version}{path}"
        if query:
            target += f"?{urlencode(query)}"
        content = b""
        if body is not None:
            content = json.dumps(body).encode()
            headers = {**headers, "Content-Type": "application/json"}
        try:
            async with (
                asyncio.timeout(seconds),
                self._request_limit,
                pool.stream(method, self._url(target), headers=self._headers(headers), content=content) as response,
            ):
                # 304 means that there was nothing to change. A redirect means that the path was not a clean one.
                if response.status >= 300 and response.status != 304:
                    if response.status == 400:  # also how a replaced engine refuses our API version
                        self.api_version = ""
                    raise EngineError(self._name, response.status, _error_message(await response.aread()))
                async with aclosing(response.aiter_stream()) as chunks:
                    yield chunks
        except TimeoutError:
            raise self._timed_out(seconds) from None
        except _CONNECTION_ERRORS as error:
            self.api_version = ""
            raise connection_lost(self._name) from error

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def _negotiate_version(
        self, pool: httpcore2.AsyncConnectionPool, socket: str | None, machine: Machine
    ) -> None:
        context = machine.context
        is_tls = socket is None
        seconds = context.settings(HomelabSettings).connect_timeout if is_tls else context.limits.timeout
        try:
            async with asyncio.timeout(seconds):
                response = await pool.request("GET", self._url("/_ping"), headers=self._headers({}))
        except _CONNECTION_ERRORS as error:
            if socket is None:
                raise self._tls_failure(error) from error
            if isinstance(error, TimeoutError):
                raise self._timed_out(seconds) from None
            raise await self._socket_failure(machine, socket) from error
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        if "api-version" not in headers:
            reason = f"{self.endpoint.address} is no Docker API: {_error_message(response.content)}"
            raise EngineError(self._name, response.status, reason)
        offered = tuple(map(int, headers["api-version"].split(".")))
        self.api_version = ".".join(map(str, min(offered, NEWEST_API)))
        self.is_podman = "libpod-api-version" in headers

    def _tls_failure(self, error: Exception) -> Unreachable:
        cause = str(error) or ("no answer" if isinstance(error, TimeoutError) else "it closed the connection")
        return Unreachable(
            f"Cannot reach Docker on {self._name} at {self.endpoint.address}: {cause}",
            f"Check that it listens there, and that it accepts the certificates in {self.endpoint.certs}.",
        )

    async def _socket_failure(self, machine: Machine, socket: str) -> OpsError:
        address, context = self.endpoint.address, self.endpoint.context
        diagnosis = await diagnose_socket(machine, address)
        if await self._executor.forward(address) != socket:  # SSH has reconnected, so the engine was not at fault
            return connection_lost(self._name)
        if context and not isinstance(diagnosis, Denied):
            # Docker Desktop and Colima remove their socket when they stop, which does not mean "no Docker here".
            return EngineDown(
                f"Docker is not answering at {address} on {self._name}.",
                f"Start the engine of the Docker context {context}. {CHOOSE_ANOTHER_CONTEXT}",
            )
        return diagnosis

    def _new_pool(self, endpoint: EngineEndpoint, socket: str | None) -> httpcore2.AsyncConnectionPool:
        if endpoint.certs:
            tls = self._tls_context(endpoint.certs)
            return httpcore2.AsyncConnectionPool(tls, max_connections=None, keepalive_expiry=IDLE_SECONDS)
        return httpcore2.AsyncConnectionPool(
            uds=socket, network_backend=UnixSocketBackend(), max_connections=None, keepalive_expiry=IDLE_SECONDS
        )

    def _url(self, target: str) -> httpcore2.URL:
        if not self.endpoint.certs:
            return httpcore2.URL(scheme="http", host="docker", target=target)
        address = urlsplit(self.endpoint.address)
        host = (address.hostname or "").encode("idna")
        return httpcore2.URL(scheme="https", host=host, port=address.port, target=target)

    def _headers(self, extra: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
        """httpcore2's own Host header would leave the brackets off an IPv6 address."""
        host = urlsplit(self.endpoint.address).netloc if self.endpoint.certs else "docker"
        return [(b"Host", host.encode("idna")), *((name.encode(), value.encode()) for name, value in extra.items())]

    def _tls_context(self, folder: Path) -> ssl.SSLContext:
        try:
            tls = ssl.create_default_context(cafile=folder / "ca.pem")
            # Python 3.13 turned this on, and an authority made by Docker's own guide lacks the key usage it demands.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            tls.load_cert_chain(folder / "cert.pem", folder / "key.pem", password=b"")
        except OSError as error:
            hint = "That folder must hold ca.pem, cert.pem and key.pem, the key without a passphrase."
            raise Unreachable(f"Cannot load the certificates for {self._name} from {folder}: {error}", hint) from error
        return tls

    def _timed_out(self, seconds: float) -> TimedOut:
        hint = "It may still finish what it was asked. Check the host's load, or raise `limits` in opsgate's config."
        return TimedOut(f"Docker on {self._name} did not finish within {seconds:g} s.", hint)


def _error_message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"]).strip()
    except (ValueError, LookupError, TypeError):
        return body[:500].decode(errors="replace").strip() or "no reason given"
