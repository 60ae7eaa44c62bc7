"""Serving one client on stdin and stdout."""

import asyncio
import os
import signal

from mcp.server.stdio import stdio_server

from opsgate.gateway import Gateway
from opsgate.server.endpoint import Endpoint


async def serve_stdio(gateway: Gateway) -> None:
    """The SDK points file descriptor 1 at stderr meanwhile, so a stray print cannot reach the protocol."""
    server = Endpoint(gateway)
    stopping: list[asyncio.Task[None]] = []

    async def stop(number: int) -> None:
        try:
            await gateway.aclose()
        finally:
            os._exit(128 + number)  # the SDK reads stdin in a thread that cannot be interrupted

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda n: stopping.append(asyncio.create_task(stop(n))), number
        )
    # A failed write cancels everything inside `stdio_server`, so the gateway must close outside it.
    async with gateway:
        try:
            async with stdio_server() as (read, write):
                if gateway.upstreams:
                    gateway.upstreams.start()
                await server.run(read, write, server.create_initialization_options())
        except* BrokenPipeError:
            pass  # the client has gone
