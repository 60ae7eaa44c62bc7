"""The engine's networks, volumes and disk use."""

import asyncio
import re
from typing import Any

from pydantic import Field

from opsgate import Failed, NotFound
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import ContainerSummary, EngineModel

_PAUSES_BEFORE_MEASURING = (0, 0.1, 0.5, 2)


class DockerNetwork(EngineModel):
    id: str
    name: str
    driver: str = ""
    scope: str = ""
    internal: bool = False
    config_only: bool = False
    labels: dict[str, str] = Field(default_factory=dict)
    ipam: dict[str, Any] = Field(default_factory=dict, alias="IPAM")

    @property
    def subnets(self) -> list[str]:
        return [pool["Subnet"] for pool in self.ipam.get("Config") or () if "Subnet" in pool]

    def serves(self, container: ContainerSummary) -> bool:
        """Whether the container is on it, running or not. One that never ran lists a network only by name or id."""
        joined = container.network_settings.networks
        return any(self.name == name or self.id in (name, end.network_id) for name, end in joined.items())


class VolumeUsage(EngineModel):
    size: int = -1
    """-1 where the driver cannot tell."""
    ref_count: int = 0


class Volume(EngineModel):
    name: str
    driver: str = ""
    mountpoint: str = ""
    created_at: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    options: dict[str, str] = Field(default_factory=dict)
    usage_data: VolumeUsage = Field(default_factory=VolumeUsage)

    @property
    def folder(self) -> str:
        """Where its files are: a volume may be bound to any folder of the host."""
        device = self.options.get("device", "")
        return device if device.startswith("/") else self.mountpoint

    @property
    def is_anonymous(self) -> bool:
        return re.fullmatch("[0-9a-f]{64}", self.name) is not None

    def serves(self, container: ContainerSummary) -> bool:
        return any(mount.name == self.name for mount in container.mounts)


class CacheRecord(EngineModel):
    id: str = Field(alias="ID")
    size: int = 0
    in_use: bool = False
    shared: bool = False
    """Its data is also an image's layer."""


class ImageUsage(EngineModel):
    size: int = 0
    shared_size: int = 0
    containers: int = 0


class ContainerUsage(EngineModel):
    state: str = ""
    size_rw: int = 0


class EngineDiskUsage(EngineModel):
    layers_size: int = 0
    images: list[ImageUsage] = Field(default_factory=list)
    containers: list[ContainerUsage] = Field(default_factory=list)
    volumes: list[Volume] = Field(default_factory=list)
    build_cache: list[CacheRecord] = Field(default_factory=list)


async def networks(engine: Engine) -> list[DockerNetwork]:
    return sorted(
        map(DockerNetwork.model_validate, await engine.get("/networks") or ()), key=lambda network: network.name
    )


async def volumes(engine: Engine) -> list[Volume]:
    found = map(Volume.model_validate, (await engine.get("/volumes")).get("Volumes") or ())
    return sorted(found, key=lambda volume: (volume.is_anonymous, volume.name))


async def disk_usage(engine: Engine, only: str | None = None) -> EngineDiskUsage:
    """The engine walks every volume's files for this, which can take minutes.

    With the containerd image store it answers 404 if a layer goes meanwhile, as one does just after a build.
    """
    seconds = engine.machine.context.limits.job_timeout
    for pause in _PAUSES_BEFORE_MEASURING:
        await asyncio.sleep(pause)
        try:
            usage = await engine.call("GET", "/system/df", {"type": only}, timeout=seconds)
            return EngineDiskUsage.model_validate(usage)
        except NotFound as error:
            refusal = error.message
    raise Failed(refusal, "Try again once builds and removals on that host have ended.")
