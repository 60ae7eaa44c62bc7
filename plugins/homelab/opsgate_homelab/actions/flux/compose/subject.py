"""How a call names a project, and how a project's state is shown."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from opsgate import HostInput, HostResult, Machine, Result, Word
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.stack import Stack, find_stack, split_names, stack_at
from opsgate_homelab.docker.models import ContainerSummary, short_id


def _project(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("must be one project's name, as compose.list shows it")
    return name


def _names(text: str) -> str:
    if not split_names(text):
        raise ValueError("must hold a name")
    return text


ProjectName = Annotated[str, Field(max_length=200), AfterValidator(_project)]
Names = Annotated[Word, AfterValidator(_names)]
"""One name, or a comma list."""


class ProjectInput(HostInput):
    project: ProjectName


class ServiceInput(ProjectInput):
    service: Names | None = None

    @property
    def services(self) -> list[str]:
        return split_names(self.service or "")


class ProjectOrPath(HostInput):
    project: ProjectName | None = None
    path: Word | None = Field(None, description="A new stack's folder or Compose file")
    service: Names | None = None
    profile: Names | None = None

    @model_validator(mode="after")
    def _names_a_stack(self) -> Self:
        if not (self.project or self.path):
            raise ValueError("give `project`, or `path` for a new stack")
        return self

    async def stack(self, machine: Machine) -> Stack:
        if self.path:
            return await stack_at(machine, self.path, self.project)
        return await find_stack(machine, self.project or "")


class ServiceRow(Result):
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
    status: labels.StackState
    containers: list[ServiceRow]

    @classmethod
    def of(cls, stack: Stack) -> Self:
        rows = [ServiceRow.of(container) for container in stack.containers]
        return cls(project=stack.name, status=labels.state_of(stack.containers), containers=rows)
