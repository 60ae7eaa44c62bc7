"""HTTP to one engine. Nothing imports this until a call needs Docker."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpcore2

from opsgate import Executor, Host, Machine, TimedOut, Unreachable
from opsgate_homelab.docker.errors import EngineError, link_broke, why_silent
from opsgate_homelab.docker.unix_socket import UnixSocketBackend
from opsgate_homelab.settings import HomelabHost, HomelabSettings

MAX_REQUESTS = 32
"""At once on one host. Each holds a connection, and so a channel and two file descriptors."""
IDLE_SECONDS = 60
NEWEST_API = (1, 51)
"""Later versions reshape answers that are read here, such as /system/df. Newer engines still speak this one."""

_CONNECTION_ERRORS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException, OSError)


class Connection:
    def __init__(self, host: Host, executor: Executor) -> None:
        self._name = host.name
        self._executor = executor
        self._docker = host.keys(HomelabHost).docker
        self.address = self._docker.on(host)
        self.api_version = ""
        """Empty until the engine has answered, and again once it may have been restarted."""
        self.is_podman = False
        self._socket: str | None = None
        self._pool: httpcore2.AsyncConnectionPool | None = None
        self._slots = asyncio.Semaphore(MAX_REQUESTS)

    async def open(self, machine: Machine) -> httpcore2.AsyncConnectionPool:
        """Make sure that the engine has answered on the link that is in use now, or say why it does not."""
        socket = None if self._docker.is_tls else await self._executor.forward(self.address)
        if self._pool is None or socket != self._socket:
            old, self._pool = self._pool, self._new_pool(socket)
            self._socket, self.api_version = socket, ""
            if old:
                await old.aclose()
        if not self.api_version:
            await self._greet(self._pool, socket, machine)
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
        """The answer's body, in chunks. The time limit covers reading it."""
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
                self._slots,
                pool.stream(method, self._url(target), headers=self._headers(headers), content=content) as response,
            ):
                # 304 means that there was nothing to change. A redirect means that the path was not a clean one.
                if response.status >= 300 and response.status != 304:
                    if response.status == 400:  # also how a replaced engine refuses our API version
                        self.api_version = ""
                    raise EngineError(self._name, response.status, _reason(await response.aread()))
                async with aclosing(response.aiter_stream()) as chunks:
                    yield chunks
        except TimeoutError:
            raise self._timed_out(seconds) from None
        except _CONNECTION_ERRORS as error:
            self.api_version = ""
            raise link_broke(self._name) from error

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def _greet(self, pool: httpcore2.AsyncConnectionPool, socket: str | None, machine: Machine) -> None:
        context = machine.context
        tls = self._docker.is_tls
        seconds = context.settings(HomelabSettings).connect_timeout if tls else context.limits.timeout
        try:
            async with asyncio.timeout(seconds):
                response = await pool.request("GET", self._url("/_ping"), headers=self._headers({}))
        except _CONNECTION_ERRORS as error:
            if tls:
                cause = str(error) or ("no answer" if isinstance(error, TimeoutError) else "it closed the connection")
                hint = f"Check that it listens there, and that it accepts the certificates in {self._docker.certs}."
                raise Unreachable(f"Cannot reach Docker on {self._name} at {self.address}: {cause}", hint) from error
            if isinstance(error, TimeoutError):
                raise self._timed_out(seconds) from None
            verdict = await why_silent(machine, self.address)
            relinked = await self._executor.forward(self.address) != socket  # then the engine was not at fault
            raise (link_broke(self._name) if relinked else verdict) from error
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        if "api-version" not in headers:
            reason = f"{self.address} is no Docker API: {_reason(response.content)}"
            raise EngineError(self._name, response.status, reason)
        offered = tuple(map(int, headers["api-version"].split(".")))
        self.api_version = ".".join(map(str, min(offered, NEWEST_API)))
        self.is_podman = "libpod-api-version" in headers

    def _new_pool(self, socket: str | None) -> httpcore2.AsyncConnectionPool:
        if socket is None:
            return httpcore2.AsyncConnectionPool(self._tls(), max_connections=None, keepalive_expiry=IDLE_SECONDS)
        return httpcore2.AsyncConnectionPool(
            uds=socket, network_backend=UnixSocketBackend(), max_connections=None, keepalive_expiry=IDLE_SECONDS
        )

    def _url(self, target: str) -> httpcore2.URL:
        if not self._docker.is_tls:
            return httpcore2.URL(scheme="http", host="docker", target=target)
        address = urlsplit(self.address)
        host = (address.hostname or "").encode("idna")
        return httpcore2.URL(scheme="https", host=host, port=address.port, target=target)

    def _headers(self, extra: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
        """httpcore2's own Host header would leave the brackets off an IPv6 address."""
        host = urlsplit(self.address).netloc if self._docker.is_tls else "docker"
        return [(b"Host", host.encode("idna")), *((name.encode(), value.encode()) for name, value in extra.items())]

    def _tls(self) -> ssl.SSLContext:
        folder = self._docker.certs
        assert folder  # the config refuses a TCP address without it
        try:
            context = ssl.create_default_context(cafile=folder / "ca.pem")
            # Python 3.13 turned this on, and an authority made by Docker's own guide lacks the key usage it demands.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password=b"")
        except OSError as error:
            hint = "That folder must hold ca.pem, cert.pem and key.pem, the key without a passphrase."
            raise Unreachable(f"Cannot load the certificates for {self._name} from {folder}: {error}", hint) from error
        return context

    def _timed_out(self, seconds: float) -> TimedOut:
        hint = "It may still finish what it was asked. Check the host's load, or raise `limits` in opsgate's config."
        return TimedOut(f"Docker on {self._name} did not finish within {seconds:g} s.", hint)


def _reason(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"]).strip()
    except (ValueError, LookupError, TypeError):
        return body[:500].decode(errors="replace").strip() or "no reason given"
