"""A host's Docker engine, reached through its API: `engine = await engine_of(machine)`."""

from opsgate_homelab.engine.client import Engine, engine_of
from opsgate_homelab.engine.errors import EngineDown, EngineError
from opsgate_homelab.engine.models import Container, ContainerSummary, Image, ImageSummary, Mount, Reference
from opsgate_homelab.engine.recreation import Recreation

__all__ = [
    "Container",
    "ContainerSummary",
    "Engine",
    "EngineDown",
    "EngineError",
    "Image",
    "ImageSummary",
    "Mount",
    "Recreation",
    "Reference",
    "engine_of",
]
