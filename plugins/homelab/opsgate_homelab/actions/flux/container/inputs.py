"""What the actions on one container share."""

from typing import Self

from pydantic import Field

from opsgate import Failed, HostInput, HostResult, Word
from opsgate_homelab.docker.models import Container

CONTAINER_ID = "Exact name, or id prefix"


class ContainerInput(HostInput):
    container_id: Word = Field(description=CONTAINER_ID)


class ContainerState(HostResult):
    name: str
    state: str
    exit_code: int | None = None
    health: str | None = None

    @classmethod
    def of(cls, container: Container) -> Self:
        state = container.state
        ended = state.status in ("exited", "restarting")
        health = state.health.status if state.status == "running" else None
        return cls(
            name=container.name, state=state.status, exit_code=state.exit_code if ended else None, health=health or None
        )


def require_running(container: Container, *, or_paused: bool = False) -> None:
    status = container.state.status
    if status != "running" and not (or_paused and status == "paused"):
        hints = {"paused": "Resume it first.", "restarting": "It keeps ending; container logs may say why."}
        raise Failed(f"{container.name} is {status}, not running.", hints.get(status, "Start it first."))
