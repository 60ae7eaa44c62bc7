"""HTTP to one engine. Nothing imports this until a call needs Docker."""

import asyncio
import json
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from opsgate import Executor, Host, Machine, TimedOut, Unreachable
from opsgate_homelab.docker.errors import EngineError, link_broke, why_silent
from opsgate_homelab.settings import HomelabHost, HomelabSettings

MAX_REQUESTS = 32
"""At once on one host. Each holds a connection, and so a channel and two file descriptors."""
IDLE_SECONDS = 60
NEWEST_API = (1, 51)
"""Later versions reshape answers that are read here, such as /system/df. Newer engines still speak this one."""

_BROKEN = (httpx2.TransportError, OSError)


def _is_news(record: logging.LogRecord) -> bool:
    """False for what asyncio logs when an answer is dropped midway, though nothing has gone wrong.

    asyncssh goes on writing what it had received to the closed socket, and anyio wakes the reader that was cancelled.
    """
    message = record.getMessage()
    if record.exc_info and record.exc_info[0] is asyncio.InvalidStateError:
        return not message.startswith("Exception in callback Future.set_result(")
    return message != "socket.send() raised exception."


logging.getLogger("asyncio").addFilter(_is_news)


class Connection:
    def __init__(self, host: Host, executor: Executor) -> None:
        self._name = host.name
        self._executor = executor
        self._docker = host.keys(HomelabHost).docker
        self.address = self._docker.on(host)
        self.api_version = ""
        """Empty until the engine has answered, and again once it may have been restarted."""
        self.is_podman = False
        self._origin = self.address.replace("tcp", "https", 1) if self._docker.is_tls else "http://docker"
        self._socket: str | None = None
        self._pool: httpx2.AsyncHTTPTransport | None = None
        self._slots = asyncio.Semaphore(MAX_REQUESTS)

    async def open(self, machine: Machine) -> httpx2.AsyncHTTPTransport:
        """Make sure that the engine has answered on the link that is in use now, or say why it does not."""
        socket = None if self._docker.is_tls else await self._executor.forward(self.address)
        if self._pool is None or socket != self._socket:
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=IDLE_SECONDS)
            old, self._pool = self._pool, httpx2.AsyncHTTPTransport(self._tls(), uds=socket, limits=limits)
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
        url = f"{self._origin}/v{self.api_version}{path}"
        request = httpx2.Request(method, url, params=query, json=body, headers=headers)
        try:
            async with asyncio.timeout(seconds), self._slots:
                response = await pool.handle_async_request(request)
                try:
                    # 304 means "already so". A redirect means that the path was not a clean one.
                    if response.status_code >= 300 and response.status_code != 304:
                        if response.status_code == 400:  # also how a replaced engine refuses our API version
                            self.api_version = ""
                        raise EngineError(self._name, response.status_code, _reason(await response.aread()))
                    yield response.aiter_bytes()
                finally:
                    await response.aclose()
        except TimeoutError:
            raise self._timed_out(seconds) from None
        except _BROKEN as error:
            self.api_version = ""
            raise link_broke(self._name) from error

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def _greet(self, pool: httpx2.AsyncHTTPTransport, socket: str | None, machine: Machine) -> None:
        context = machine.context
        tls = self._docker.is_tls
        seconds = context.settings(HomelabSettings).connect_timeout if tls else context.limits.timeout
        try:
            async with asyncio.timeout(seconds):
                response = await pool.handle_async_request(httpx2.Request("GET", f"{self._origin}/_ping"))
                said = await response.aread()
        except _BROKEN as error:
            if tls:
                cause = str(error) or ("no answer" if isinstance(error, TimeoutError) else "it closed the connection")
                hint = f"Check that it listens there, and that it accepts the certificates in {self._docker.certs}."
                raise Unreachable(f"Cannot reach Docker on {self._name} at {self.address}: {cause}", hint) from error
            if isinstance(error, TimeoutError):
                raise self._timed_out(seconds) from None
            verdict = await why_silent(machine, self.address)
            relinked = await self._executor.forward(self.address) != socket  # then the engine was not at fault
            raise (link_broke(self._name) if relinked else verdict) from error
        if "api-version" not in response.headers:
            raise EngineError(self._name, response.status_code, f"{self.address} is no Docker API: {_reason(said)}")
        offered = tuple(map(int, response.headers["api-version"].split(".")))
        self.api_version = ".".join(map(str, min(offered, NEWEST_API)))
        self.is_podman = "libpod-api-version" in response.headers

    def _tls(self) -> ssl.SSLContext | bool:
        folder = self._docker.certs
        if not (folder and self._docker.is_tls):
            return False  # a socket has no TLS, and loading the system's certificates for it would be slow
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
