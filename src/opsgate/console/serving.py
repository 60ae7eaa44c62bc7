"""The console as an application, with the work that goes on behind it."""

import asyncio
import logging
from http import HTTPStatus
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opsgate.background.duties import Duties
from opsgate.config.unattended import CONSOLE_PATH
from opsgate.console import access, health, inbox, runs
from opsgate.console.drawing import draw
from opsgate.console.guards import HEADERS, STATE_HEADER, WrongLinks, state_mark
from opsgate.console.visits import go_to
from opsgate.gateway import Gateway
from opsgate.model.errors import OpsError
from opsgate.web.listening import Listener
from opsgate.web.names import is_known_host

log = logging.getLogger("opsgate.http")

STATIC = f"{CONSOLE_PATH}/static"


class Console:
    def __init__(self, gateway: Gateway, bound_name: str) -> None:
        self._gateway = gateway
        self._bound_name = bound_name
        self._duties = Duties(gateway.services)
        self._is_stopping = False
        self._headers = {**HEADERS, STATE_HEADER: state_mark(gateway.config)}
        routes = [
            *(route for pages in (inbox, runs, health, access) for route in pages.ROUTES),
            Mount(STATIC, StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/", lambda _: go_to("")),
            Route("/healthz", lambda _: PlainTextResponse("ok\n")),
        ]
        self._app = Starlette(routes=routes, exception_handlers={HTTPException: _problem, OpsError: _problem})
        self._app.router.redirect_slashes = False  # behind a TLS proxy, its redirect would lead to plain HTTP
        self._app.state.services, self._app.state.wrong_links = gateway.services, WrongLinks()

    @staticmethod
    def serves(scope: Scope) -> bool:
        return f"{scope['path']}/".startswith(f"{CONSOLE_PATH}/")

    def start(self) -> None:
        self._duties.start()
        if settings := self._gateway.config.file.console:
            log.info("the console is at %s; `opsgate login` signs a browser in", settings.link(""))

    async def wind_down(self, is_first: bool) -> None:
        """It closes the gateway. Pages can be read until that is done."""
        self._is_stopping = True
        await self._duties.stop_starting()
        await asyncio.gather(self._duties.aclose(), self._gateway.aclose(finish_changes=is_first))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_static = scope["path"].startswith(f"{STATIC}/")
                MutableHeaders(scope=message).update(
                    self._headers | ({"Cache-Control": "no-cache"} if is_static else {})
                )
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        if self._is_stopping and (scope["method"] == "POST" or scope["path"] == "/healthz"):
            return PlainTextResponse("The gateway is stopping, so nothing was done.\n", 503, {"Retry-After": "5"})
        if scope["path"] != "/healthz" and not is_known_host(scope, self._gateway.config.file, self._bound_name):
            return PlainTextResponse("This Host is not allowed. Set console.url to the address that you use.\n", 421)
        return None


def _problem(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(500, f"{error} {getattr(error, 'hint', '')}")
    heading = HTTPStatus(error.status_code).phrase
    detail = "The console has no such page." if error.detail == heading else error.detail
    response = draw("problem.html", error.status_code, {"status": error.status_code, "detail": detail})
    response.headers.update(error.headers or {})
    return response


async def serve_console(gateway: Gateway, host: str, port: int) -> None:
    file, console = gateway.config.file, Console(gateway, host)
    listener = Listener(console, host, port, file.http.tls if file.http else None)
    listener.stop_on_signals(console.wind_down)
    log.info("serving %s%s", listener.url, CONSOLE_PATH)
    if file.console is None:
        log.warning("console.url is not set, so no browser can sign in")
    if listener.is_in_the_clear:
        log.warning("sign-ins cross the network unencrypted: set http.tls, or use a TLS proxy or a VPN")
    async with gateway:
        console.start()
        await listener.serve()
