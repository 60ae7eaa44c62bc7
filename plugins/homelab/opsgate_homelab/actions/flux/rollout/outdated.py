from collections.abc import Sequence
from typing import ClassVar, get_args

from pydantic import Field

from opsgate import HostInput, HostResult, Machine, Paged, Word
from opsgate_homelab.actions.flux.compose.inputs import ProjectName
from opsgate_homelab.actions.flux.container.inputs import CONTAINER_ID
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.stack import find_stack, with_containers
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container
from opsgate_homelab.rollout.registry import ImageStatus, check_images
from opsgate_homelab.tools import flux


class OutdatedInput(HostInput, Paged):
    limit: int = Field(100, ge=1, le=100, description=Paged.model_fields["limit"].description)


class OutdatedProjectsInput(OutdatedInput):
    project: ProjectName | None = None


class OutdatedContainersInput(OutdatedInput):
    container_id: Word | None = Field(None, description=CONTAINER_ID)


class OutdatedRow(HostResult):
    json_only: ClassVar = ("digest", "latest_digest")

    status: ImageStatus
    image: str
    digest: str | None
    latest_digest: str | None
    version: str
    latest_version: str
    newer_tags: list[str]
    detail: str


class OutdatedServiceRow(OutdatedRow):
    project: str
    service: str


class OutdatedContainerRow(OutdatedRow):
    name: str


@flux.read("compose", "outdated", scope=lambda params: "find" if params.project else "each")
async def outdated_projects(machine: Machine, params: OutdatedProjectsInput) -> list[OutdatedServiceRow]:
    """Which services have a newer image in their registry. It pulls nothing.

    `status` is outdated, current, pinned (to a digest), local (built on the host) or unknown, and is about the
    tag in use. `newer_tags` are later versions of it: update does not move to those, so edit `image:` for one.
    Without `project`, it covers the projects that run.
    """
    engine = await engine_of(machine)
    if params.project:
        stacks = [await find_stack(machine, params.project)]
    else:
        stacks = [
            stack for stack in (await with_containers(engine)).values() if any(map(labels.is_up, stack.containers))
        ]
    containers = await engine.inspect_all([container.id for stack in stacks for container in stack.containers])
    rows = [
        OutdatedServiceRow(
            project=c.config.labels[labels.PROJECT], service=c.config.labels.get(labels.SERVICE, ""), **dict(row)
        )
        for c, row in await _rows(engine, containers)
    ]
    # A service's replicas share one row, unless they run different images.
    return list({(row.project, row.service, row.digest): row for row in rows}.values())


@flux.read("container", "outdated", scope=lambda params: "find" if params.container_id else "each")
async def outdated_containers(machine: Machine, params: OutdatedContainersInput) -> list[OutdatedContainerRow]:
    """Which running containers have a newer image in their registry. It pulls nothing.

    `status` is outdated, current, pinned (to a digest), local (built on the host) or unknown, and is about the
    tag in use. `newer_tags` are later versions of it, to which update does not move.
    """
    engine = await engine_of(machine)
    if params.container_id:
        containers = [await engine.find(params.container_id)]
    else:
        containers = await engine.inspect_all([row.id for row in await engine.containers() if labels.is_up(row)])
    return [
        OutdatedContainerRow(name=container.name, **dict(row)) for container, row in await _rows(engine, containers)
    ]


async def _rows(engine: Engine, containers: Sequence[Container]) -> list[tuple[Container, OutdatedRow]]:
    """The outdated ones first, and of each status those with newer tags."""
    found = await check_images(engine, containers, tags=True)

    def urgency(container: Container) -> tuple[int, bool]:
        return get_args(ImageStatus).index(found[container.id].status), not found[container.id].newer_tags

    rows = []
    for container in sorted(containers, key=urgency):
        image_check = found[container.id]
        row = OutdatedRow(
            status=image_check.status,
            image=container.config.image,
            digest=image_check.digest,
            latest_digest=image_check.latest,
            version=image_check.version,
            latest_version=image_check.latest_version,
            newer_tags=list(image_check.newer_tags),
            detail=image_check.detail,
        )
        rows.append((container, row))
    return rows
