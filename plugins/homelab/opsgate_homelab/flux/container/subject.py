"""What the actions on one container share."""

from pydantic import Field

from opsgate import HostInput, Word
from opsgate_homelab.engine import Container
from opsgate_homelab.engine.models import PROJECT_LABEL, short_id


class ContainerInput(HostInput):
    container_id: Word = Field(description="Exact name, or id prefix")


def title(container: Container) -> str:
    return f"{container.name} ({short_id(container.id)})"


def locks(container: Container) -> list[str]:
    """By name, which outlives a recreation. A change to its Compose project is a change to it too."""
    project = container.config.labels.get(PROJECT_LABEL)
    return [f"container:{container.name}", *([f"project:{project}"] if project else [])]
