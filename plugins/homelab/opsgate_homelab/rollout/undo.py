"""The stored record of an update. It can recreate containers from the new images or the old, so it is also the undo.

Both directions work by moving image tags. A pull points a tag at the new image, and a rollback points it at the old one
before anything is recreated. So whatever starts these containers later gets the image that they were left on.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from opsgate import Failed, Machine, Plan, Undo, together
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container, Reference, short_id
from opsgate_homelab.rollout.registry import digests_of
from opsgate_homelab.rollout.results import MemberRow, UpdateResult
from opsgate_homelab.rollout.watch import WatchTimeouts, watch

ROLLBACK_TIMEOUTS = WatchTimeouts(health=30, steady=2)
"""The previous images have run here before, so a rollback watches them only briefly."""

_NOT_DATA = (".sock", "/etc/localtime", "/etc/timezone")


class RollbackSteps(NamedTuple):
    effects: list[str]
    locks: list[str]
    warnings: list[str]
    destroys: bool = False


class PreviousImage(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str
    digest: str = ""
    """For pulling it again, should it have been pruned by hand."""


class UpdateRecord(Undo):
    """An update of one project or container. Its members are the project's services, or single containers."""

    name: str
    members: dict[str, str] = Field(default_factory=dict)
    """Each member's image name."""
    images: dict[str, PreviousImage] = Field(default_factory=dict)
    """For each image name that the update moves, the image that ran before."""
    may_end: list[str] = Field(default_factory=list)
    """Members for which exit code 0 is success."""
    snapshots: list[str] = Field(default_factory=list)

    @abstractmethod
    async def containers(self, engine: Engine) -> dict[str, list[Container]]:
        """The members' containers as they are now."""

    @abstractmethod
    async def roll_forward(self, engine: Engine, members: Collection[str]) -> None:
        """Recreate these members from the images that their tags point to now."""

    @abstractmethod
    async def roll_back(self, engine: Engine, members: Collection[str]) -> None:
        """Recreate these members after their tags were restored, even if the update was interrupted half-way."""

    @abstractmethod
    async def describe_rollback(self, engine: Engine) -> RollbackSteps:
        """What `roll_back` would do for all members, once their tags are restored."""

    async def refresh(self, engine: Engine) -> None:
        """Read the containers again just before this is saved: an earlier update in the call may have replaced them."""

    async def add(self, engine: Engine, member: str, container: Container, *, moves: bool) -> None:
        """Add a member. `moves` says that its image name will point to another image."""
        name = self.members[member] = container.config.image
        if moves and name not in self.images:
            digests = digests_of(await engine.image(container.image_id), name)
            self.images[name] = PreviousImage(id=container.image_id, digest=next(iter(digests), ""))

    async def tags(self, engine: Engine) -> dict[str, str]:
        """The id of the image that each name points to now."""
        found = await together(map(engine.image, self.images))
        return {name: image.id if image else "" for name, image in zip(self.images, found, strict=True)}

    async def restore_tags(self, engine: Engine, names: Iterable[str]) -> None:
        for name in names:
            previous = self.images[name]
            if previous.digest and not await engine.image(previous.id):
                await engine.pull(f"{Reference.parse(name).repository}@{previous.digest}")
            await engine.tag(previous.id, name)

    async def health(self, engine: Engine, members: Collection[str]) -> dict[str, str]:
        """Describe the health of members that were just rolled back. Bad health is an answer, not an error."""
        now = await self.containers(engine)
        names = {container.id: member for member in members for container in now.get(member, ())}
        verdicts = await watch(engine, names, self.may_end, ROLLBACK_TIMEOUTS)
        worst_last = sorted(verdicts.items(), key=lambda item: item[1].kind != "good")
        return {names[id_]: verdict.description for id_, verdict in worst_last}

    async def fingerprint(self, machine: Machine) -> str:
        """It leaves out container ids, so that an update which rolled itself back leaves no undo."""
        engine = await engine_of(machine)
        now = await self.containers(engine)
        states = [
            (member, sorted((c.name, c.image_id, c.state.running) for c in now.get(member, ())))
            for member in self.members
        ]
        return repr([states, await self.tags(engine)])

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        engine = await engine_of(machine)
        tags = await self.tags(engine)
        now = await self.containers(engine)
        effects = []
        for name, previous in self.images.items():
            if not await engine.image(previous.id):
                if not previous.digest:
                    message = f"The image {short_id(previous.id)} that {name} was is no longer on {machine.name}."
                    raise Failed(message, "It came from no registry, so it has to be built again.")
                effects.append(f"pull {Reference.parse(name).repository}@{previous.digest}, which has been removed")
            if tags[name] != previous.id:
                effects.append(f"point {name} back at {short_id(previous.id)}")
        rest = await self.describe_rollback(engine)
        with_data = [
            member
            for member, name in self.members.items()
            if name in self.images
            and any(c.image_id != self.images[name].id and data_mounts(c) for c in now.get(member, ()))
        ]
        warnings = list(rest.warnings)
        if with_data:
            kept = f" It was saved before the update in {', '.join(self.snapshots)}." if self.snapshots else ""
            warnings.append(f"The data of {', '.join(with_data)} stays as the new image left it.{kept}")

        async def apply() -> UpdateResult:
            await self.restore_tags(engine, self.images)
            await self.roll_back(engine, self.members)
            health = await self.health(engine, self.members)
            rows = [
                MemberRow(name=member, image=name, status="rolled_back", health=health.get(member, "no container"))
                for member, name in self.members.items()
                if name in self.images
            ]
            return UpdateResult(name=self.name, services=rows)

        return Plan(
            [*effects, *rest.effects],
            apply,
            destroys=rest.destroys or bool(with_data),
            basis=[*effects, *rest.effects, *(c.id for group in now.values() for c in group)],
            locks=rest.locks,
            warnings=warnings,
        )


def data_mounts(container: Container) -> list[str]:
    """The host paths where new code could have changed data for good."""
    return [m.source for m in container.mounts if m.writable and m.type != "tmpfs" and not m.source.endswith(_NOT_DATA)]
