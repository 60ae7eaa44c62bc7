"""Pulling an image, and saying in a few lines how that goes."""

import re
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from pydantic import ByteSize

from opsgate import Machine
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.streams import json_lines

FIRST_REPORT_SECONDS = 5
LONGEST_SILENCE_SECONDS = 60
"""The wait between two reports doubles up to this."""


class PullProgress:
    """Sums up the engine's events, of which each layer gives several a second."""

    def __init__(self) -> None:
        self._is_done: dict[str, bool] = {}
        self._received: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def take(self, event: dict[str, Any]) -> None:
        layer, status = event.get("id", ""), event.get("status", "")
        if status == "Pulling fs layer":
            self._is_done.setdefault(layer, False)
        elif status == "Downloading":
            detail = event.get("progressDetail") or {}
            self._received[layer], self._sizes[layer] = detail.get("current", 0), detail.get("total", 0)
        elif status in ("Download complete", "Pull complete", "Already exists") and layer in self._is_done:
            self._is_done[layer] = True
            self._received[layer] = max(self._sizes.get(layer, 0), self._received.get(layer, 0))

    def __str__(self) -> str:
        if not self._is_done:
            return "no new layers"
        layers = f"{sum(self._is_done.values())} of {len(self._is_done)} layers downloaded"
        size = sum(self._received.values())
        return f"{layers}, {ByteSize(size).human_readable()}" if size else layers


async def follow_pull(machine: Machine, name: str, request: AbstractAsyncContextManager[AsyncIterator[bytes]]) -> None:
    """Send the request that pulls this image, and read its answer to the end."""
    context, progress = machine.context, PullProgress()
    wait, reported_at = FIRST_REPORT_SECONDS, time.monotonic()
    await context.progress(f"Pulling {name} on {machine.name}")
    try:
        async with context.stoppable(), request as chunks:
            async for event in json_lines(chunks):
                # The status has already been sent as 200, so a failure comes as an event.
                if reason := event.get("errorDetail", {}).get("message") or event.get("error"):
                    raise EngineError(machine.name, 500, reason)
                progress.take(event)
                if time.monotonic() - reported_at >= wait:
                    wait, reported_at = min(2 * wait, LONGEST_SILENCE_SECONDS), time.monotonic()
                    await context.progress(f"Pulling {name} on {machine.name}: {progress}")
    except EngineError as error:
        error.message = f"Cannot pull {name} on {machine.name}: {error.reason.rstrip('.')}."
        if re.search("auth|denied|credentials", error.reason):
            error.hint = "Check the name. For a private image, the user runs `docker login` on that host."
        else:
            error.hint = "Check the name and tag, and that the host can reach the registry."
        raise
    await context.progress(f"Pulled {name} on {machine.name}: {progress}")
