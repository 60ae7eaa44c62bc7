"""Asking the registry whether a container's image name now points to a newer image. Nothing is pulled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opsgate import Failed, NotFound, OpsError, TimedOut, together
from opsgate_homelab.compose import labels
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.models import Container, Image, Reference

ImageStatus = Literal["outdated", "unknown", "current", "pinned", "local"]


@dataclass(frozen=True)
class ImageCheck:
    """How one container's image compares with the registry's."""

    status: ImageStatus
    digest: str | None = None
    latest: str | None = None
    detail: str = ""

    @property
    def needs_pull(self) -> bool:
        """Where the registry gave no answer, only a pull can tell."""
        return self.status in ("outdated", "unknown")


def canonical(name: str) -> str:
    """One spelling for `nginx`, `nginx:latest` and `docker.io/library/nginx`."""
    reference = Reference.parse(name)
    return f"{_repository(name)}@{reference.digest}" if reference.digest else f"{_repository(name)}:{reference.tag}"


def digests_of(image: Image | None, name: str) -> list[str]:
    """The digests under which this image was pulled from, or pushed to, the repository of `name`."""
    known = image.repo_digests if image else []
    return [Reference.parse(entry).digest for entry in known if _repository(entry) == _repository(name)]


async def check_images(engine: Engine, containers: Sequence[Container]) -> dict[str, ImageCheck]:
    """Compare each container's image with the registry's, and return the results by container id.

    The registry is asked once for each name, by the host's engine and with the host's login.
    """
    floating = [container for container in containers if not _is_pinned(container)]
    keys = sorted({key for container in floating for key in (container.image_id, container.config.image)})
    images = dict(zip(keys, await together(map(engine.image, keys)), strict=True))

    def is_local(container: Container) -> bool:
        # Prefer the image that has the name now: the containerd store drops the digest of one that lost its tag.
        name = container.config.image
        return not digests_of(images[name] or images[container.image_id], name)

    names = sorted({container.config.image for container in floating if not is_local(container)})
    answers = dict(zip(names, await together(_latest(engine, name) for name in names), strict=True))

    def image_check(container: Container) -> ImageCheck:
        name = container.config.image
        if _is_pinned(container):
            return ImageCheck("pinned", Reference.parse(name).digest or None)
        if is_local(container):
            return ImageCheck("local")
        image, latest, tagged = images[container.image_id], answers[name], images[name]
        digests = digests_of(image, name)
        if isinstance(latest, OpsError):
            # The containerd store gives a digest to an image built on the host too.
            if image and labels.PROJECT in image.config.labels and re.search("denied|not found", latest.message):
                return ImageCheck("local")
            reason = latest.reason if isinstance(latest, EngineError) else latest.message
            return ImageCheck("unknown", next(iter(digests), None), detail=" ".join(reason.split())[:200])
        is_pulled = tagged is not None and latest in digests_of(tagged, name)
        if latest in digests:
            return ImageCheck("current", latest, latest)
        detail = "already pulled" if is_pulled else ""
        return ImageCheck("outdated", next(iter(digests), None), latest, detail)

    return {container.id: image_check(container) for container in containers}


def _is_pinned(container: Container) -> bool:
    name = container.config.image
    return "@" in name or (Reference.is_id(name) and name.removeprefix("sha256:") in container.image_id)


def _repository(name: str) -> str:
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", Reference.parse(name).repository)


async def _latest(engine: Engine, name: str) -> str | OpsError:
    try:
        answer = await engine.call("GET", f"/distribution/{name}/json", headers=await engine.registry_auth(name))
    except (Failed, NotFound, TimedOut) as error:
        return error
    return str(answer["Descriptor"]["digest"])
