"""What one call asks of the registries that a host uses. Where one gives no answer, that is no error."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from opsgate import OpsError
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import ContainerConfig, Image, Reference
from opsgate_homelab.registries.errors import NoConnection, RegistryError
from opsgate_homelab.registries.versions import stated_version

if TYPE_CHECKING:
    from opsgate_homelab.registries.repository import Repository

MAX_SECONDS = 15
"""For each question, with all its requests."""
QUESTIONS_AT_ONCE = 16


@dataclass
class TagList:
    tags: list[str] = field(default_factory=list)
    trouble: str = ""
    """Why it is empty, or not whole."""


class Registries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._repositories: dict[str, Repository] = {}
        self._unreachable: dict[str, NoConnection] = {}
        self._engine_settings: dict[str, Any] | None = None
        self._reading_settings = asyncio.Lock()
        self._turns = asyncio.Semaphore(QUESTIONS_AT_ONCE)

    async def digest(self, name: str) -> str | None:
        reference = Reference.parse(name)
        with suppress(OpsError):
            async with self._asking(name) as repository:
                return await repository.digest(reference.digest or reference.tag)
        return None

    async def tags(self, name: str) -> TagList:
        found = TagList()
        try:
            async with self._asking(name) as repository:
                async for page in repository.tag_pages():
                    found.tags += page
        except OpsError as error:
            found.trouble = error.message.removesuffix(".")
        return found

    async def version(self, name: str, digest: str, like: Image) -> str:
        """Of the image with that digest, for the platform of `like`. Docker Hub counts this as a pull."""
        # The last four come of a manifest that is not shaped as the specification says.
        with suppress(OpsError, LookupError, TypeError, AttributeError, ValueError):
            async with self._asking(name) as repository:
                manifest = await repository.manifest(digest)
                if version := stated_version(name, manifest.get("annotations") or {}):
                    return version
                if "manifests" in manifest:
                    parts = [part for part in manifest["manifests"] if is_for_platform(part, like)]
                    manifest = await repository.manifest(parts[0]["digest"])
                blob = await repository.config(manifest["config"]["digest"])
                config = ContainerConfig.model_validate(blob["config"])
                return stated_version(name, config.labels, config.env)
        return ""

    @asynccontextmanager
    async def _asking(self, name: str) -> AsyncIterator["Repository"]:
        repository = await self._repository(name)
        seconds = min(MAX_SECONDS, self._engine.machine.context.limits.timeout)
        async with self._turns:
            if repository.registry in self._unreachable:
                raise NoConnection(self._unreachable[repository.registry].message)
            try:
                async with asyncio.timeout(seconds):
                    yield repository
            except TimeoutError:
                raise RegistryError(f"it did not finish within {seconds:g} s") from None
            except NoConnection as error:
                self._unreachable[repository.registry] = error
                raise

    async def _repository(self, name: str) -> "Repository":
        # They import httpcore2, which is slow to import until `engine_of` has done so in a thread.
        from opsgate_homelab.registries.network import HostHttp
        from opsgate_homelab.registries.repository import DOCKER_HUB, Repository, is_on_loopback, split_name

        path = Reference.parse(name).repository
        registry, _ = split_name(path)
        is_insecure = registry != DOCKER_HUB and not is_on_loopback(registry) and await self._is_insecure(registry)
        if path not in self._repositories:
            http, login = self._engine.machine.keep(HostHttp), partial(self._engine.registry_login, name)
            self._repositories[path] = Repository(http, path, login, is_insecure=is_insecure)
        return self._repositories[path]

    async def _is_insecure(self, registry: str) -> bool:
        """Whether the engine has that name among its `insecure-registries`."""
        async with self._reading_settings:
            if self._engine_settings is None:
                config = (await self._engine.get("/info")).get("RegistryConfig") or {}
                self._engine_settings = config.get("IndexConfigs") or {}
        return self._engine_settings.get(registry, {}).get("Secure") is False


def is_for_platform(part: dict[str, Any], image: Image) -> bool:
    """Whether an entry of an index is for the system and processor of that image."""
    platform = part.get("platform", {})
    return (platform.get("os"), platform.get("architecture")) == (image.os, image.architecture)
