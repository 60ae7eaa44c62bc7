"""The images that must stay, so that updates can be undone."""

import asyncio

from opsgate import Machine
from opsgate_homelab.rollout.containers import ContainerUpdate
from opsgate_homelab.rollout.projects import ProjectUpdate


async def held_images(machine: Machine) -> set[str]:
    """The full ids of the images that a live undo on this host would go back to."""
    undos = [
        *await asyncio.to_thread(machine.context.undos, ProjectUpdate, machine.name),
        *await asyncio.to_thread(machine.context.undos, ContainerUpdate, machine.name),
    ]
    return {previous.id for undo in undos for previous in undo.images.values()}
