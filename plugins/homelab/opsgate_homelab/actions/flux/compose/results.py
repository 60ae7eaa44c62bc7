"""The results that the Compose actions share: a project's state and its containers."""

from typing import ClassVar, Self

from opsgate import HostResult, Result
from opsgate_homelab.compose import health, labels
from opsgate_homelab.compose.stack import Stack
from opsgate_homelab.docker.models import ContainerSummary, short_id


class ServiceContainerRow(Result):
    json_only: ClassVar = ("id", "state")

    service: str
    name: str
    id: str
    state: str
    status: str
    image: str
    ports: list[str]

    @classmethod
    def of(cls, container: ContainerSummary) -> Self:
        ports = sorted({(p.public_port, p.private_port, p.type) for p in container.ports if p.public_port})
        return cls(
            service=labels.service_of(container),
            name=container.name,
            id=short_id(container.id),
            state=container.state,
            status=container.status,
            image=short_id(container.image) if container.image.startswith("sha256:") else container.image,
            ports=[f"{public}->{private}/{protocol}" for public, private, protocol in ports],
        )


class StackResult(HostResult):
    project: str
    status: health.StackState
    containers: list[ServiceContainerRow]

    @classmethod
    async def of(cls, stack: Stack) -> Self:
        rows = [ServiceContainerRow.of(container) for container in stack.containers]
        return cls(project=stack.name, status=await health.state_of(stack), containers=rows)
