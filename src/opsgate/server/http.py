"""Serving many clients over Streamable HTTP."""

import logging

from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from opsgate.config.http import MAKE_A_TOKEN, Http
from opsgate.config.load import config_path
from opsgate.console.serving import Console
from opsgate.gateway import Gateway
from opsgate.model.errors import ConfigError
from opsgate.server.endpoint import Endpoint
from opsgate.server.gate import Gate, Tokens
from opsgate.server.metrics import Metrics
from opsgate.web.listening import Listener

log = logging.getLogger("opsgate.http")


async def serve_http(gateway: Gateway, host: str, port: int) -> None:
    settings = _settings(gateway)
    tokens, metrics, console = Tokens(gateway), Metrics(), Console(gateway, host)
    gateway.services.observers.append(metrics.observe)
    endpoint = Endpoint(gateway, tokens.caller)
    # JSON responses and stateless mode would each break old clients' elicitation. `Gate` checks Host and Origin.
    sessions = StreamableHTTPSessionManager(endpoint, max_request_body_size=settings.max_body_bytes)
    mcp = StreamableHTTPASGIApp(sessions)
    routes = [Route("/mcp", mcp), Route("/mcp/", mcp), Route("/metrics", metrics.page)]
    gate = Gate(Starlette(routes=routes), gateway, settings, tokens, host)
    for_agents = _for_browsers(gate, settings)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (console if console.serves(scope) else for_agents)(scope, receive, send)

    async def wind_down(is_first: bool) -> None:
        gate.stopping = True
        try:
            await console.wind_down(is_first)
        finally:
            if endpoint.relay:
                endpoint.relay.listeners.close()

    listener = Listener(app, host, port, settings.tls)
    listener.stop_on_signals(wind_down)
    log.info("serving %s/mcp for %s", listener.url, ", ".join(token.name for token in settings.tokens))
    if listener.is_in_the_clear:
        log.warning(
            "tokens cross the network unencrypted: set http.tls, or let only a TLS proxy or a VPN reach this port"
        )
    async with gateway, sessions.run():
        if gateway.upstreams:
            gateway.upstreams.start()
        console.start()
        await listener.serve()


def _settings(gateway: Gateway) -> Http:
    if gateway.config.http_problem:
        raise gateway.config.http_problem
    settings = gateway.config.file.http
    if settings is None or not settings.tokens:
        raise ConfigError(
            f"{gateway.config.path or config_path()}: http.tokens: serving HTTP needs at least one token",
            f"Make one with `{MAKE_A_TOKEN}`, set OPSGATE_TOKEN to it, and add this to that file:\n"
            'http:\n  tokens:\n    - {name: laptop, token: "${OPSGATE_TOKEN}"}',
        )
    return settings


def _for_browsers(app: ASGIApp, settings: Http) -> ASGIApp:
    """A browser asks first, without the token, whether its page may call."""
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(app, settings.allowed_origins, ["*"], ["*"], expose_headers=["Mcp-Session-Id"])
