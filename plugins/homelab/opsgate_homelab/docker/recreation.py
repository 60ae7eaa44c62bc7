"""Replacing a container with a new one of the same settings, and putting the old one back if that fails."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from opsgate import Failed, NotFound, OpsError, OutcomeUnknown, Unreachable
from opsgate_homelab.docker.blueprint import SHARED_NAMESPACES, blueprint
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container, short_id

Check = Callable[[Container], Awaitable[None]]

_COMPOSE_IMAGE = "com.docker.compose.image"


@dataclass
class Recreation:
    """`await Recreation.of(engine, container)` only reads, and refuses what could not be put back. `run` does it."""

    engine: Engine
    container: Container
    dependents: list[Container]
    """Those that live in its namespaces. They name it by id, so they are recreated with it, each after its owner."""

    @classmethod
    async def of(cls, engine: Engine, container: Container) -> Self:
        everyone = await engine.inspect_all([row.id for row in await engine.containers()])
        group = [container]
        for owner in group:
            known = {member.id for member in group}
            group += [other for other in everyone if other.id not in known and shared_with(other, owner)]
        for member in group:
            _refuse_unsafe(engine, member, everyone)
        return cls(engine, container, group[1:])

    @property
    def effects(self) -> list[str]:
        """What happens to others than the container itself."""
        return [
            f"recreate {other.title} from {other.config.image} too, as it shares a namespace of {self.container.name}"
            for other in self.dependents
        ]

    @property
    def basis(self) -> list[str]:
        return [f"{member.id} {member.name}" for member in (self.container, *self.dependents)]

    @property
    def locks(self) -> list[str]:
        return [lock for member in (self.container, *self.dependents) for lock in member.locks]

    async def run(self, image: str | None = None, *, start: bool = True, check: Check | None = None) -> Container:
        """Recreate it from an image that the host has; by default, the one that its image's name now means.

        `check` gets the new container while the old one is still kept. If that or any step raises, or the call is
        cancelled, the old containers get back their names and states.
        """
        first = _Swap(self.engine, self.container, image or self.container.config.image, start)
        swaps = [first]
        swaps += [_Swap(self.engine, old, old.config.image, start and old.state.running) for old in self.dependents]
        try:
            for number, swap in enumerate(swaps):
                await swap.create(swaps[:number])
            for swap in reversed(swaps):
                await swap.set_aside()
            await first.take_over()
            if check:
                await check(await self.engine.inspect(first.new_id))
            for swap in swaps[1:]:
                await swap.take_over()
        except BaseException as error:
            await self._put_back(swaps, error)
            if not isinstance(error, OpsError):
                raise
            message = f"{error.message} The old {self.container.name} is back as it was."
            raise Failed(message, error.hint, result=error.result) from error
        for swap in reversed(swaps):
            await swap.drop_old()
        return await self.engine.inspect(first.new_id)

    async def _put_back(self, swaps: list["_Swap"], cause: BaseException) -> None:
        try:
            for swap in reversed(swaps):
                await swap.drop_new()
            for swap in swaps:
                await swap.restore()
        except OpsError as error:
            kind = OutcomeUnknown if isinstance(error, Unreachable) else Failed
            why = cause.message if isinstance(cause, OpsError) else "The recreation was interrupted."
            raise kind(
                f"{why} Putting the old container back failed too: {error.message}",
                f"It is kept with its files as {self.container.name} or {swaps[0].old_name}. "
                f"Remove any new one, then `docker rename` and start {short_id(self.container.id)}.",
            ) from error


class _Swap:
    """One container's exchange. The new one is made under a passing name while the old one still runs."""

    def __init__(self, engine: Engine, old: Container, image: str, start: bool) -> None:
        self._engine = engine
        self._image = image
        self._start = start
        self._disturbed = False
        self.old = old
        self.old_name = f"{old.name}-old-{short_id(old.id)}"
        self._new_name = f"{old.name}-new-{short_id(old.id)}"
        self.new_id = ""

    async def create(self, owners: list["_Swap"]) -> None:
        engine = self._engine
        body, more_networks = blueprint(self.old, await engine.image(self.old.image_id))
        body["Image"] = self._image
        for owner in owners:
            body["HostConfig"] |= dict.fromkeys(shared_with(self.old, owner.old), f"container:{owner.new_id}")
        if _COMPOSE_IMAGE in body["Labels"] and (image := await engine.image(self._image)):
            body["Labels"][_COMPOSE_IMAGE] = image.id  # or the next `compose up` would replace it again
        await self.drop_new()  # left by a gateway that was killed at this step
        self.new_id = (await engine.call("POST", "/containers/create", {"name": self._new_name}, body=body))["Id"]
        for network, endpoint in more_networks.items():
            joining = {"Container": self.new_id, "EndpointConfig": endpoint}
            await engine.call("POST", f"/networks/{network}/connect", body=joining)

    async def set_aside(self) -> None:
        await self._engine.machine.context.progress(f"Replacing {self.old.name}")
        self._disturbed = True
        await self._engine.stop(self.old)
        await self._rename(self.old.id, self.old_name)

    async def take_over(self) -> None:
        await self._rename(self.new_id, self.old.name)
        if self._start:
            await self._engine.call("POST", f"/containers/{self.new_id}/start")

    async def drop_old(self) -> None:
        try:
            await self._engine.call("DELETE", f"/containers/{self.old.id}")
        except OpsError as error:
            self._engine.machine.context.note(f"The old container is left over as {self.old_name}. {error.message}")

    async def drop_new(self) -> None:
        with suppress(NotFound):
            new = await self._engine.inspect(self.new_id or self._new_name)
            await self._engine.stop(new)  # gently, since it may be writing to the old one's volumes
            await self._engine.call("DELETE", f"/containers/{new.id}", {"force": True})

    async def restore(self) -> None:
        if not self._disturbed:
            return
        now = await self._engine.inspect(self.old.id)
        await self._engine.stop(now)  # a stop that we gave up on may still be under way
        if now.name != self.old.name:
            await self._rename(now.id, self.old.name)
        if self.old.state.running:
            await self._engine.call("POST", f"/containers/{now.id}/start")
        if self.old.state.paused:
            await self._engine.call("POST", f"/containers/{now.id}/pause")

    async def _rename(self, container_id: str, name: str) -> None:
        await self._engine.call("POST", f"/containers/{container_id}/rename", {"name": name})


def shared_with(container: Container, owner: Container) -> list[str]:
    """Which of its namespaces are the owner's."""
    names = (f"container:{owner.id}", f"container:{owner.name}")
    return [key for key in SHARED_NAMESPACES if container.raw["HostConfig"].get(key) in names]


def _refuse_unsafe(engine: Engine, container: Container, everyone: list[Container]) -> None:
    link = f"/{container.name}:"
    linked = [o.name for o in everyone if any(one.startswith(link) for one in o.raw["HostConfig"].get("Links") or ())]
    if engine.is_podman:
        why = "Podman's Docker API does not tell its pod, secrets or user namespace, so they would be lost"
    elif container.host_config.auto_remove:
        why = "it was started with --rm, so once stopped it could not be put back"
    elif "com.docker.swarm.task.id" in container.config.labels:
        why = "it is a task of a Swarm service"
    elif linked:
        why = f"that would cut off {', '.join(linked)}, joined to it with --link"
    else:
        return
    raise Failed(f"{container.name} cannot be recreated: {why}.", "Start it again the way it was first started.")
