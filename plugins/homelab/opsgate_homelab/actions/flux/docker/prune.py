"""Removing what nothing uses. The engine's own prune decides as it runs, so here each thing goes by its id."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydantic import ByteSize

from opsgate import Failed, HostInput, HostResult, Machine, NotFound, Plan
from opsgate_homelab.docker import resources
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.models import ContainerSummary, ImageSummary, short_id
from opsgate_homelab.rollout.held_images import held_images
from opsgate_homelab.tools import flux

_BUILT_IN_NETWORKS = ("bridge", "host", "none", "docker_gwbridge", "podman")
_CACHE_IDS_AT_ONCE = 2000


class Prune(HostInput):
    prune_target: Literal["containers", "images", "volumes", "networks", "buildcache", "all"]
    all: bool = False
    force: bool = False


class Pruned(HostResult):
    removed: int
    refused: list[str]


@dataclass(frozen=True)
class Unused:
    id: str
    label: str
    remove: Callable[[], Awaitable[object]]


@flux.change("docker", "prune", destroys=True)
async def prune(machine: Machine, params: Prune) -> Plan:
    """Remove stopped containers, or unused untagged images, anonymous volumes, networks or build cache.

    The plan lists exactly what will go. `all: true` adds unused images that have tags, and unused named volumes.
    What a stopped container uses is not unused, and images that an undo needs are spared. `force` changes nothing.
    """
    engine = await engine_of(machine)
    staying = await engine.containers()
    unused: list[Unused] = []
    locks = ["prune"]
    if params.prune_target in ("containers", "all"):
        stopped = [row for row in staying if row.state in ("exited", "created", "dead")]
        staying = [row for row in staying if row not in stopped]
        locks += [lock for row in stopped for lock in row.locks]
        unused += [_deleted(engine, "container", row.id, f"{row.name} ({row.status})") for row in stopped]
    if params.prune_target in ("networks", "all"):
        unused += await _networks(engine, staying)
    if params.prune_target in ("volumes", "all"):
        unused += await _volumes(engine, staying, named=params.all)
    if params.prune_target in ("images", "all"):
        unused += await _images(engine, staying, tagged=params.all)
    if params.prune_target in ("buildcache", "all"):
        unused += await _build_cache(engine)

    async def apply() -> Pruned:
        refused = []
        for thing in unused:
            await machine.context.progress(f"Removing {thing.label}")
            try:
                with suppress(NotFound):
                    await thing.remove()
            except EngineError as error:
                refused.append(f"{thing.label}: {error.reason}")
        pruned = Pruned(removed=len(unused) - len(refused), refused=refused)
        if refused:
            raise Failed(f"Docker kept {len(refused)} of {len(unused)}.", "The rest were removed.", result=pruned)
        return pruned

    effects = [f"remove {thing.label}" for thing in unused]
    return Plan(effects, apply, basis=sorted(thing.id for thing in unused), locks=locks)


def _deleted(engine: Engine, kind: str, key: str, label: str, version: str = "") -> Unused:
    """Never forced, so the engine keeps whatever has come into use since the plan."""
    seconds = engine.machine.context.limits.job_timeout
    return Unused(key + version, f"{kind} {label}", partial(engine.call, "DELETE", f"/{kind}s/{key}", timeout=seconds))


async def _networks(engine: Engine, staying: Sequence[ContainerSummary]) -> list[Unused]:
    return [
        _deleted(engine, "network", network.id, network.name)
        for network in await resources.networks(engine)
        if network.scope == "local"
        and not (network.name in _BUILT_IN_NETWORKS or network.config_only or any(map(network.serves, staying)))
    ]


async def _volumes(engine: Engine, staying: Sequence[ContainerSummary], named: bool) -> list[Unused]:
    return [
        _deleted(engine, "volume", volume.name, f"{volume.name} and its files", volume.created_at)
        for volume in await resources.volumes(engine)
        if volume.driver == "local" and (named or volume.is_anonymous) and not any(map(volume.serves, staying))
    ]


async def _images(engine: Engine, staying: Sequence[ContainerSummary], tagged: bool) -> list[Unused]:
    """Children come before their parents, and the parent of an image that stays, stays."""
    left = [ImageSummary.model_validate(row) for row in await engine.get("/images/json", all=True) or ()]
    used, held = {row.image_id for row in staying}, held_images(engine.machine)
    if spared := [image for image in left if image.id in held - used and (tagged or not image.tags)]:
        ids = ", ".join(short_id(image.id) for image in spared)
        engine.machine.context.note(f"Spared on {engine.machine.name}, since an undo needs them: images {ids}.")
    going: list[ImageSummary] = []
    while True:
        needed = used | held | {image.parent_id for image in left}
        leaves = {image.id for image in left if image.id not in needed and (tagged or not image.tags)}
        if not leaves:
            return [Unused(image.id, _image_label(image), partial(_remove_image, engine, image)) for image in going]
        going += [image for image in left if image.id in leaves]
        left = [image for image in left if image.id not in leaves]


def _image_label(image: ImageSummary) -> str:
    repositories = [f"untagged {digest.partition('@')[0]}" for digest in image.digests]
    names = ", ".join(image.tags or repositories) or "untagged"
    return f"image {short_id(image.id)} ({names}, {ByteSize(image.size).human_readable()})"


async def _remove_image(engine: Engine, image: ImageSummary) -> None:
    """Unforced, the engine deletes by id only an image that has one name at most."""
    for name in [*(image.tags or image.digests)[1:], image.id]:
        await engine.call("DELETE", f"/images/{name}", {"noprune": True})


async def _build_cache(engine: Engine) -> list[Unused]:
    records = [
        record for record in (await resources.disk_usage(engine, "build-cache")).build_cache if not record.in_use
    ]
    ids = sorted(record.id for record in records)

    async def remove() -> None:
        for start in range(0, len(ids), _CACHE_IDS_AT_ONCE):
            # The engine takes one `id` filter, and reads it as a regular expression.
            query = {"all": True, "filters": {"id": ["|".join(ids[start : start + _CACHE_IDS_AT_ONCE])]}}
            await engine.call("POST", "/build/prune", query, timeout=engine.machine.context.limits.job_timeout)

    size = ByteSize(sum(record.size for record in records if not record.shared)).human_readable()
    return [Unused(" ".join(ids), f"{len(ids)} build cache records ({size})", remove)] if ids else []
