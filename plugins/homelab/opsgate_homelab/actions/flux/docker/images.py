"""Listing, pulling and removing images."""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field

from opsgate import Failed, HostInput, HostResult, InvalidInput, Machine, NotFound, Paged, Plan, suggest
from opsgate_homelab.docker.client import MIN_ID_PREFIX, Engine, engine_of
from opsgate_homelab.docker.models import Image, Reference, short_id
from opsgate_homelab.rollout.held import held_images
from opsgate_homelab.rollout.registry import is_local
from opsgate_homelab.tools import flux


def _image_name(name: str) -> str:
    if not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", name, re.ASCII):
        raise ValueError("must be an image's name or id, such as nginx:1.27 or registry.example.com/app")
    return name


ImageName = Annotated[str, Field(max_length=500), AfterValidator(_image_name)]


class ListImagesInput(HostInput, Paged):
    dangling_only: bool = False


class ImageInput(HostInput):
    image: ImageName


class RemoveImageInput(ImageInput):
    force: bool = False


class EngineImageRow(HostResult):
    id: str
    tags: list[str]
    size_bytes: ByteSize
    created: datetime
    containers: list[str]


class PulledImage(HostResult):
    image: str
    id: str
    changed: bool


@flux.read("docker", "images")
async def images(machine: Machine, params: ListImagesInput) -> list[EngineImageRow]:
    """List images, newest first, with the containers that use each. A dangling one has no tag."""
    engine = await engine_of(machine)
    containers = await engine.containers()
    return [
        EngineImageRow(
            id=short_id(image.id),
            tags=image.tags,
            size_bytes=ByteSize(image.size),
            created=datetime.fromtimestamp(image.created, UTC),
            containers=[row.name for row in containers if row.image_id == image.id],
        )
        for image in sorted(await engine.images(), key=lambda image: (-image.created, image.id))
        if not (params.dangling_only and image.tags)
    ]


@flux.change("docker", "pull")
async def pull(machine: Machine, params: ImageInput) -> Plan:
    """Pull an image, with the login that `docker pull` on that host would use."""
    return await pull_plan(await engine_of(machine), params.image)


async def pull_plan(engine: Engine, name: str, after_pull: Callable[[Image], Awaitable[None]] | None = None) -> Plan:
    old = await engine.image(name)

    async def apply() -> PulledImage:
        new = await engine.pull(name)
        if after_pull:
            await after_pull(new)
        return PulledImage(image=name, id=short_id(new.id), changed=old is None or old.id != new.id)

    warnings = []
    if old and await is_local(engine, name, old):
        warnings.append(f"The earlier {name} did not come from a registry, and loses that name.")
    return Plan([f"pull {name}"], apply, locks=[f"image:{name}"], warnings=warnings)


@flux.change("docker", "rmi", destroys=True)
async def remove_image(machine: Machine, params: RemoveImageInput) -> Plan:
    """Remove an image, or only the tag if it has others.

    `force` is Docker's own: it removes an image that stopped containers use, or all the tags of one named by id.
    """
    engine = await engine_of(machine)
    image = await engine.image(params.image)
    if image is None:
        tags = [tag for other in await engine.images() for tag in other.tags]
        raise NotFound(f"{machine.name} has no image {params.image}.", suggest(params.image, tags))
    starts_the_id = image.id.removeprefix("sha256:").startswith(params.image.removeprefix("sha256:"))
    by_id = starts_the_id and f"{params.image}:latest" not in image.repo_tags
    if by_id and len(params.image) < MIN_ID_PREFIX:
        raise InvalidInput(f"No image is named {params.image}, and that is too short for an id.", "Give its tag.")
    warnings = []
    # A digest is not a tag: removing one that the image is also tagged under deletes nothing.
    by_digest = bool(Reference.parse(params.image).digest)
    tags_left = len(image.repo_tags) if by_digest else len(image.repo_tags) - 1
    if tags_left > 0 and not by_id:
        effect = f"take the name {params.image} off image {short_id(image.id)}, which keeps its other tags"
    else:
        users = ", ".join(row.name for row in await engine.containers() if row.image_id == image.id)
        if users and not params.force:
            raise Failed(f"{params.image} is used by {users}.", "Remove them first, or repeat with force=true.")
        effect = f"remove image {short_id(image.id)} ({', '.join(image.repo_tags) or 'untagged'})"
        if users:
            warnings.append(f"It is used by {users}. While one of them runs, Docker removes only its name.")
        if image.id in await held_images(machine):
            warnings.append("An update's undo needs this image, and will no longer work.")

    async def apply() -> None:
        await engine.call("DELETE", f"/images/{params.image}", {"force": params.force})

    return Plan([effect], apply, basis=[image.id, effect], locks=[f"image:{params.image}"], warnings=warnings)
