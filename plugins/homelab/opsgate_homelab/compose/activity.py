"""Stopping, starting and removing a project's containers in the order of their dependencies. It needs no files."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress

from opsgate import Failed, NotFound, TimedOut, together
from opsgate_homelab.compose import labels
from opsgate_homelab.docker import resources
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.models import Container, ContainerSummary

POLL_SECONDS = 0.5


def names(containers: Sequence[ContainerSummary]) -> str:
    return ", ".join(container.name for container in containers)


def is_active(container: ContainerSummary) -> bool:
    return labels.is_up(container) or container.state == "paused"


async def stop_in_order(engine: Engine, containers: Sequence[ContainerSummary]) -> None:
    for group in reversed(labels.in_start_order(containers)):
        await engine.machine.context.progress(f"Stopping {names(group)}")
        await together(_tell(engine, container, "stop") for container in group)


async def start_in_order(engine: Engine, containers: Sequence[ContainerSummary], *, regardless: bool = False) -> None:
    """As Compose does, it waits for a dependency among them to be healthy, or to end, where that is asked for.

    With `regardless`, one that does not come up well holds nothing back.
    """

    async def wait(container: ContainerSummary, condition: str) -> None:
        with suppress(Failed, TimedOut) if regardless else nullcontext():
            await _await_condition(engine, container, condition)

    for group in labels.in_start_order(containers):
        conditions = {(need.service, need.condition) for container in group for need in labels.dependencies(container)}
        await together(
            wait(other, condition)
            for service, condition in sorted(conditions)
            for other in containers
            if labels.service_of(other) == service and condition in _CONDITIONS
        )
        await engine.machine.context.progress(f"Starting {names(group)}")
        await together(_tell(engine, container, "start") for container in group)


async def remove_in_order(engine: Engine, containers: Sequence[ContainerSummary]) -> None:
    """Their volumes stay."""
    seconds = engine.machine.context.limits.job_timeout

    async def remove(container: ContainerSummary) -> None:
        with suppress(NotFound):  # one started with --rm goes as it stops
            await _tell(engine, container, "stop")
            try:
                await engine.call("DELETE", f"/containers/{container.id}", timeout=seconds)
            except EngineError as error:
                if "already in progress" not in error.reason:
                    raise

    for group in reversed(labels.in_start_order(containers)):
        await engine.machine.context.progress(f"Removing {names(group)}")
        await together(map(remove, group))


async def remove_unused_networks(engine: Engine, project: str, only: Collection[str] | None = None) -> None:
    """The project's own that no container is on, running or not."""
    everyone = await engine.containers()
    for network in await resources.networks(engine):
        is_chosen = network.labels.get(labels.PROJECT) == project and (only is None or network.name in only)
        if is_chosen and not any(map(network.serves, everyone)):
            await engine.call("DELETE", f"/networks/{network.id}")


async def _tell(engine: Engine, container: ContainerSummary, verb: str) -> None:
    await engine.call("POST", f"/containers/{container.id}/{verb}", timeout=engine.machine.context.limits.job_timeout)


def _is_healthy(container: Container) -> bool | None:
    """None while it is too early to say."""
    health = container.state.health.status
    return (
        None if container.state.running and health == "starting" else container.state.running and health != "unhealthy"
    )


def _has_completed(container: Container) -> bool | None:
    return None if container.state.running else container.state.exit_code == 0


_CONDITIONS = {"service_healthy": _is_healthy, "service_completed_successfully": _has_completed}


async def _await_condition(engine: Engine, container: ContainerSummary, condition: str) -> None:
    deadline = time.monotonic() + engine.machine.context.limits.job_timeout
    while (holds := _CONDITIONS[condition](await engine.inspect(container.id))) is None:
        if time.monotonic() > deadline:
            raise TimedOut(f"{container.name} is still starting, and others wait for it.", "See its logs.")
        await asyncio.sleep(POLL_SECONDS)
    if not holds:
        raise Failed(f"{container.name} did not come up well, so what depends on it was not started.", "See its logs.")
