"""Updating a container that no Compose project manages."""

from collections.abc import Collection
from typing import Any

from pydantic import Field

from opsgate import Failed
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container, short_id
from opsgate_homelab.docker.recreation import Recreation
from opsgate_homelab.rollout.registry import ImageCheck
from opsgate_homelab.rollout.runner import Candidate
from opsgate_homelab.rollout.undo import RollbackSteps, UpdateRecord
from opsgate_homelab.tools import flux


@flux.undo("container_update")
class ContainerUpdate(UpdateRecord):
    """Its members are the container, and then the containers that share its namespaces."""

    ids: dict[str, str] = Field(default_factory=dict)
    """The ids of the containers before the update, by name."""
    config: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The container's `Config` before the update.

    In the new container, a setting that equals the new image's default can no longer be told from that default.
    """

    async def refresh(self, engine: Engine) -> None:
        now = await self.containers(engine)
        self.ids = {name: container.id for name, [container] in now.items()}
        self.config = now[self.name][0].raw["Config"] if self.name in now else {}

    async def containers(self, engine: Engine) -> dict[str, list[Container]]:
        ids = [row.id for row in await engine.containers() if row.name in self.members]
        return {container.name: [container] for container in await engine.inspect_all(ids)}

    async def roll_forward(self, engine: Engine, members: Collection[str]) -> None:
        await (await Recreation.of(engine, await engine.find(self.name))).run()

    async def roll_back(self, engine: Engine, members: Collection[str]) -> None:
        originals, strays = await self._leftovers(engine)
        for stray in strays:
            await engine.stop(stray)
            await engine.call("DELETE", f"/containers/{stray.id}")
        for name, original in originals.items():
            if strays:
                # The interrupted update may have left a stop under way. Finish it, or it would undo the start below.
                await engine.stop(original)
            if original.name != name:
                await engine.call("POST", f"/containers/{original.id}/rename", {"name": name})
            if name not in self.may_end:
                await engine.call("POST", f"/containers/{original.id}/start")
        if not originals:
            now = await self.containers(engine)
            for name in self._on_new_image(now, members):
                [container] = (await self.containers(engine))[name]
                recreation = await Recreation.of(engine, self._with_original_config(container))
                await recreation.run(start=name not in self.may_end)

    async def describe_rollback(self, engine: Engine) -> RollbackSteps:
        originals, strays = await self._leftovers(engine)
        effects = [f"remove {stray.title}, which the update left behind" for stray in strays]
        effects += [
            f"bring back {original.title} as {name}"
            for name, original in originals.items()
            if strays or original.name != name or not (original.state.running or name in self.may_end)
        ]
        now = await self.containers(engine)
        warnings = []
        if not originals:
            for name in self._on_new_image(now, self.members):
                recreation = await Recreation.of(engine, now[name][0])
                effects += [f"recreate {recreation.container.title} from its previous image", *recreation.effects]
            if self.name not in now:
                warnings.append(f"{self.name} has been removed, and stays so.")
        return RollbackSteps(effects, [f"container:{name}" for name in self.members], warnings)

    def _on_new_image(self, now: dict[str, list[Container]], members: Collection[str]) -> list[str]:
        """Those of `members` that still use the same image name, but no longer the previous image."""
        return [
            name
            for name, image in self.members.items()
            if name in members and name in now and image in self.images
            if now[name][0].config.image == image and now[name][0].image_id != self.images[image].id
        ]

    async def _leftovers(self, engine: Engine) -> tuple[dict[str, Container], list[Container]]:
        """What an interrupted update left: the original containers by name, and the stray ones to remove.

        The originals are returned only if all of them still exist.
        """
        rows = await engine.containers()
        # During a recreation, a container has a temporary name: its own name, a word, and its old id.
        temporary = {
            row.id
            for row in rows
            for name, id_ in self.ids.items()
            if row.name.startswith(f"{name}-") and row.name.endswith(f"-{short_id(id_)}")
        }
        found = {container.id: container for container in await engine.inspect_all(list(self.ids.values()))}
        if len(found) < len(self.ids):
            return {}, await engine.inspect_all(sorted(temporary))
        strays = (temporary | {row.id for row in rows if row.name in self.ids}) - found.keys()
        return {name: found[id_] for name, id_ in self.ids.items()}, await engine.inspect_all(sorted(strays))

    def _with_original_config(self, container: Container) -> Container:
        if container.name != self.name or not self.config:
            return container
        config = self.config | {"Hostname": container.raw["Config"].get("Hostname")}
        return Container.of(container.raw | {"Config": config, "Image": self.images[container.config.image].id})


async def container_candidate(engine: Engine, container: Container, image_check: ImageCheck) -> Candidate:
    name = container.name
    update = ContainerUpdate(name=name)
    candidate = Candidate(engine, update, container.locks, {name: [container]}, {name: image_check})
    if not image_check.needs_pull:
        return candidate
    if not container.state.running or container.state.paused:
        raise Failed(f"{name} is {container.state.status}.", "container.recreate pulls its image and starts it anew.")
    recreation = await Recreation.of(engine, container)
    await update.add(engine, name, container, moves=True)
    for other in recreation.dependents:
        image = await engine.image(other.config.image)
        await update.add(engine, other.name, other, moves=image is None or image.id != other.image_id)
        candidate.containers[other.name] = [other]
    update.may_end = [other.name for other in recreation.dependents if not other.state.running]
    candidate.effects += recreation.effects
    candidate.locks = recreation.locks
    return candidate
