"""The images and containers that must stay, so that updates and recreations can be undone."""

import asyncio
from collections.abc import Sequence

from opsgate import Machine
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.rollout.containers import ContainerUpdate
from opsgate_homelab.rollout.going_back import RollbackUndo
from opsgate_homelab.rollout.projects import ProjectUpdate
from opsgate_homelab.rollout.undo import UpdateRecord


async def held_images(machine: Machine) -> set[str]:
    """The full ids of the images that a live undo on this host would go back to."""
    return {previous.id for undo in await live_updates(machine) for previous in undo.images.values()}


async def held_containers(machine: Machine, rows: Sequence[ContainerSummary]) -> set[str]:
    return {id_ for undo in await live_updates(machine) for id_ in undo.held(rows)}


async def live_updates(machine: Machine) -> list[UpdateRecord]:
    rollbacks = await asyncio.to_thread(machine.context.undos, RollbackUndo, machine.name)
    return [
        *(undo.way_back for undo in rollbacks),
        *await asyncio.to_thread(machine.context.undos, ProjectUpdate, machine.name),
        *await asyncio.to_thread(machine.context.undos, ContainerUpdate, machine.name),
    ]
