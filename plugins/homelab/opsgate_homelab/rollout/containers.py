"""Updating a container that no Compose project manages."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Self

from pydantic import Field

from opsgate import Denied, Failed, InvalidInput
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.definition import load
from opsgate_homelab.compose.secrets import find_concealed
from opsgate_homelab.compose.stack import with_containers
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container, ContainerSummary, Reference, short_id
from opsgate_homelab.docker.recreation import Recreation
from opsgate_homelab.rollout.registry import ImageCheck
from opsgate_homelab.rollout.runner import Candidate
from opsgate_homelab.rollout.undo import PreviousImage, RollbackSteps, UpdateRecord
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
    new_id: str = ""
    """The container that the update made. Any later one has settings of its own, which `config` must not replace."""

    acts_as: ClassVar = "flux.container.recreate"

    @classmethod
    async def of(cls, recreation: Recreation) -> Self:
        engine, container = recreation.engine, recreation.container
        update = cls(name=container.name)
        await update.add(engine, container.name, container, moves=not Reference.is_id(container.config.image))
        for other in recreation.dependents:
            image = await engine.image(other.config.image)
            await update.add(engine, other.name, other, moves=image is None or image.id != other.image_id)
        update.may_end = [each.name for each in (container, *recreation.dependents) if not each.state.running]
        return update

    def held(self, rows: Sequence[ContainerSummary]) -> set[str]:
        temporary = self._temporary(rows)
        return temporary | {row.id for row in rows if temporary and row.name in self.ids}

    async def folders(self, engine: Engine) -> list[str]:
        return [folder for row in await engine.containers() if row.name in self.members for folder in row.folders]

    async def refresh(self, engine: Engine) -> None:
        now = await self.containers(engine)
        self.ids = {name: container.id for name, [container] in now.items()}
        self.config = now[self.name][0].raw["Config"] if self.name in now else {}

    async def containers(self, engine: Engine) -> dict[str, list[Container]]:
        ids = [row.id for row in await engine.containers() if row.name in self.members]
        return {container.name: [container] for container in await engine.inspect_all(ids)}

    async def roll_forward(self, engine: Engine, members: Collection[str]) -> None:
        self.new_id = (await (await Recreation.of(engine, await engine.find(self.name))).run()).id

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
            if self._should_run(name):
                await engine.call("POST", f"/containers/{original.id}/start")
        if not originals:
            now = await self.containers(engine)
            for name in self._on_new_image(now, members):
                [container] = (await self.containers(engine))[name]
                recreation = await Recreation.of(engine, self._with_original_config(container))
                await recreation.run(start=self._should_run(name))

    async def describe_rollback(self, engine: Engine) -> RollbackSteps:
        originals, strays = await self._leftovers(engine)
        effects = [f"remove {stray.title}, which was left behind" for stray in strays]
        effects += [
            f"bring back {original.title} as {name}"
            for name, original in originals.items()
            if strays or original.name != name or (self._should_run(name) and not original.state.running)
        ]
        now = await self.containers(engine)
        warnings = []
        overlaps: list[str] = []
        if not originals:
            for name in self._on_new_image(now, self.members):
                recreation = await Recreation.of(engine, now[name][0])
                stopped = "" if self._should_run(name) else ", and leave it stopped"
                effects += [
                    f"recreate {recreation.container.title} from its previous image{stopped}",
                    *recreation.effects,
                ]
                warnings += await check_compose_extras(recreation)
                overlaps += [
                    f"{other.name} has joined {name} since, and would lose its files outside volumes."
                    for other in recreation.dependents
                    if other.name not in self.members
                ]
            if self.name not in now:
                warnings.append(f"{self.name} has been removed, and stays so.")
        return RollbackSteps(effects, [f"container:{name}" for name in self.members], warnings, bool(strays), overlaps)

    def towards(self, images: dict[str, PreviousImage]) -> Self:
        return super().towards(images).model_copy(update={"config": {}})

    def _should_run(self, name: str) -> bool:
        return name not in (*self.may_end, *self.stay_stopped)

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
        temporary = self._temporary(rows)
        found = {container.id: container for container in await engine.inspect_all(list(self.ids.values()))}
        if len(found) < len(self.ids):
            return {}, await engine.inspect_all(sorted(temporary))
        strays = (temporary | {row.id for row in rows if row.name in self.ids}) - found.keys()
        return {name: found[id_] for name, id_ in self.ids.items()}, await engine.inspect_all(sorted(strays))

    def _temporary(self, rows: Sequence[ContainerSummary]) -> set[str]:
        """During a recreation, a container has a temporary name: its own name, a word, and its old id."""
        return {
            row.id
            for row in rows
            for name, id_ in self.ids.items()
            if row.name.startswith(f"{name}-") and row.name.endswith(f"-{short_id(id_)}")
        }

    def _with_original_config(self, container: Container) -> Container:
        if container.name != self.name or not self.config or self.new_id not in ("", container.id):
            return container
        config = self.config | {"Hostname": container.raw["Config"].get("Hostname")}
        return Container.of(container.raw | {"Config": config, "Image": self.images[container.config.image].id})


async def container_candidate(engine: Engine, container: Container, image_check: ImageCheck) -> Candidate:
    name = container.name
    await engine.machine.touch(*container.folders)
    candidate = Candidate(engine, ContainerUpdate(name=name), container.locks, {name: [container]}, {name: image_check})
    if not image_check.needs_pull:
        return candidate
    if not container.state.running or container.state.paused:
        raise Failed(f"{name} is {container.state.status}.", "container.recreate pulls its image and starts it anew.")
    recreation = await Recreation.of(engine, container)
    candidate.warnings += await check_compose_extras(recreation)
    await find_concealed(engine, name)
    candidate.update = await ContainerUpdate.of(recreation)
    candidate.containers |= {other.name: [other] for other in recreation.dependents}
    candidate.effects += recreation.effects
    candidate.locks = recreation.locks
    return candidate


async def check_compose_extras(recreation: Recreation) -> list[str]:
    """Refuse to recreate a container that Compose has copied files into, since no setting of it brings them back.

    Returns warnings of what else Compose may have done to it.
    """
    members = [c for c in (recreation.container, *recreation.dependents) if labels.HASH in c.config.labels]
    stacks = await with_containers(recreation.engine) if members else {}
    warnings = []
    for container in members:
        project, service = (container.config.labels.get(label, "") for label in (labels.PROJECT, labels.SERVICE))
        try:
            definition = await load(stacks[project]) if project in stacks else None
        except (Failed, Denied, InvalidInput):
            definition = None
        if definition is None or service not in definition.services:
            warnings.append(
                f"The definition of {container.name} in {project} cannot be read. Any config or secret that Compose"
                " copied into it will be missing."
            )
            continue
        used = definition.resources(service)
        if any(entry.keys() & {"content", "environment"} for entry in (*used["configs"], *used["secrets"])):
            raise Failed(
                f"{container.name} cannot be recreated on its own: Compose copies configs or secrets into it.",
                f"Use compose.recreate or compose.update with project={project} service={service}.",
            )
        if definition.services[service].get("post_start"):
            warnings.append(f"The post_start hooks of {container.name} will not run; compose.recreate runs them.")
    return warnings
