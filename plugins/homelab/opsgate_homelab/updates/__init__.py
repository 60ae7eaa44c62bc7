"""Moving containers to newer images, with their health watched and a way back."""

from opsgate import Machine
from opsgate_homelab.updates.containers import ContainerUpdate
from opsgate_homelab.updates.projects import ProjectUpdate

__all__ = ["held_images"]


def held_images(machine: Machine) -> set[str]:
    """The full ids of the images that a live undo on this host would go back to."""
    undos = [*machine.context.undos(ProjectUpdate, machine.name), *machine.context.undos(ContainerUpdate, machine.name)]
    return {previous.id for undo in undos for previous in undo.images.values()}
