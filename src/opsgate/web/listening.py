"""Listening for HTTP, and stopping only once running changes have ended."""

import asyncio
import ipaddress
import logging
import signal
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from opsgate.config.http import Tls
from opsgate.model.errors import ConfigError, Failed
from opsgate.web.names import in_url

log = logging.getLogger("opsgate.http")

FLUSH_SECONDS = 0.3
"""For the last answers to reach their streams, which the SDK closes the moment that uvicorn starts to stop."""
LINGER_SECONDS = 3
KEEP_ALIVE_SECONDS = 120
"""Longer than clients and proxies keep an idle connection, so that none is closed under their next request."""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Left to uvicorn, SIGTERM would end every stream at once, and so cancel the changes behind them."""
        yield


class Listener:
    def __init__(self, app: ASGIApp, host: str, port: int, tls: Tls | None) -> None:
        self._server = _Uvicorn(_uvicorn_config(app, tls))
        self._socket = _listen(host, port)
        self._stopping: list[asyncio.Task[None]] = []
        address, port = self._socket.getsockname()[:2]
        self.url = f"{'https' if tls else 'http'}://{in_url(host)}:{port}"
        self.is_in_the_clear = not tls and not ipaddress.ip_address(address).is_loopback

    def stop_on_signals(self, wind_down: Callable[[bool], Awaitable[None]]) -> None:
        """`wind_down` is called at each signal, and is told whether that is the first."""

        async def stop(number: int, is_first: bool) -> None:
            waiting = "stopping once running changes end; a second signal stops their commands"
            log.info(waiting if is_first else "stopping commands")
            try:
                await wind_down(is_first)
            finally:
                await asyncio.sleep(FLUSH_SECONDS)
                self._server.handle_exit(number, None)

        def on_signal(number: int) -> None:
            self._stopping.append(asyncio.create_task(stop(number, not self._stopping)))

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)

    async def serve(self) -> None:
        await self._server.serve([self._socket])


def _uvicorn_config(app: ASGIApp, tls: Tls | None) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=LINGER_SECONDS,
    )
    config.load()
    config.ssl = _tls_context(tls) if tls else None
    return config


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # with None, OpenSSL would prompt for one
    except OSError as error:
        raise ConfigError(
            f"{tls.certificate} and {tls.key} (http.tls) cannot be used: {error.strerror or error}",
            "Both must be readable PEM files that belong together, and the key must have no passphrase.",
        ) from error
    return context


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        hint = "Choose another port, or an address that this machine has."
        raise Failed(f"Cannot listen on {in_url(host)}:{port}: {error.strerror}.", hint) from error
    # asyncio sets this only on sockets made with an explicit protocol. Without it, each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
