"""Updating a Compose project."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from opsgate import Failed
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.converge import converge, network_loss_warnings
from opsgate_homelab.compose.definition import Definition, load
from opsgate_homelab.compose.source import Source
from opsgate_homelab.compose.stack import Stack
from opsgate_homelab.compose.store import ProjectRecord
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container, ContainerSummary
from opsgate_homelab.rollout.registry import ImageCheck
from opsgate_homelab.rollout.runner import Candidate
from opsgate_homelab.rollout.undo import RollbackSteps, UpdateRecord
from opsgate_homelab.tools import flux

_TEMPORARY_NAME = re.compile("[0-9a-f]{12}_(.+)")


@flux.undo("compose_update")
class ProjectUpdate(UpdateRecord):
    source: Source
    digests: dict[str, str] = Field(default_factory=dict)
    """The digest of each member's definition, as it was approved."""

    acts_as: ClassVar = "flux.compose.recreate"

    async def folders(self, engine: Engine) -> list[str]:
        return [self.source.folder]

    async def containers(self, engine: Engine) -> dict[str, list[Container]]:
        stack = await self._stack(engine)
        return by_service(await engine.inspect_all([container.id for container in stack.containers_of(*self.members)]))

    async def roll_forward(self, engine: Engine, members: Collection[str]) -> None:
        definition = await load(await self._stack(engine))
        if self._edited(definition):
            raise Failed(f"The definition of {self.name} changed after the plan was made.", "Call again.")
        await self._up(definition, members)

    async def roll_back(self, engine: Engine, members: Collection[str]) -> None:
        stack = await self._stack(engine)
        surplus, misnamed = _half_replaced(stack)
        for container in surplus:
            # The engine may still be stopping the old container. Finish that, or it would undo the start below.
            await engine.stop(await engine.find(container.name.partition("_")[2]))
            await engine.call("DELETE", f"/containers/{container.id}")
        for container, name in misnamed:
            await engine.call("POST", f"/containers/{container.id}/rename", {"name": name})
        stack = await self._stack(engine)
        if stack.containers_of(*members):
            definition = await load(stack)
            idle = self._idle(definition)
            if running := [name for name in members if name not in idle]:
                await self._up(definition, running)
            if idle:
                scale = definition.scale_options(definition.with_dependencies(idle))
                await definition.run("up", "--no-start", "--pull=never", "--no-build", *scale, services=idle)

    async def describe_rollback(self, engine: Engine) -> RollbackSteps:
        stack = await self._stack(engine)
        if not stack.containers_of(*self.members):
            return RollbackSteps([], [stack.lock], [f"{self.name} is down, and stays so."])
        surplus, misnamed = _half_replaced(stack)
        definition = await load(replace(stack, all_containers=[c for c in stack.all_containers if c not in surplus]))
        tags = {name: previous.id for name, previous in self.images.items()}
        idle = self._idle(definition)
        running = [name for name in self._present(definition, self.members) if name not in idle]
        change = await converge(definition, running, keep_scale=True, tags=tags)
        effects = [
            *(f"remove {c.name}, which never started, and restart the container it was to replace" for c in surplus),
            *(f"rename {container.name} to {name}" for container, name in misnamed),
            *change.effects,
        ]
        return await self._with_later_work(
            definition, change.services, RollbackSteps(effects, [stack.lock], change.warnings)
        )

    async def _with_later_work(
        self, definition: Definition, started: Sequence[str], steps: RollbackSteps
    ) -> RollbackSteps:
        """Edits that run already are kept, and so are stops. `started` is every service that `up` will reach."""
        stack, idle = definition.stack, self._idle(definition)
        reached = {*started, *definition.with_dependencies(idle)}
        edited = reached & await definition.changed() | {
            name for name in reached if not stack.containers_of(name)
        } - set(self.members)
        overlaps = [
            f"The files of {self.name} differ from what runs as {name}, and would be applied."
            for name in sorted(edited)
        ]
        overlaps += [
            f"{name} has been stopped since, and would start with what depends on it."
            for name in started
            if name in self.stay_stopped
            or (name not in (*self.members, *edited) and not any(map(labels.is_up, stack.containers_of(name))))
        ]
        moved = [name for name in self.members if self.members[name] in self.images]
        effects = [
            f"recreate {container.name} as it was before the update, and leave it stopped"
            for container in stack.containers_of(*{*moved, *definition.borrowers(moved)} & set(idle))
        ]
        return steps._replace(effects=[*steps.effects, *effects], overlaps=overlaps)

    def _idle(self, definition: Definition) -> list[str]:
        """The members that have been stopped since, and that no running member needs."""
        present = self._present(definition, self.members)
        needed = definition.with_dependencies(name for name in present if name not in self.stay_stopped)
        return [name for name in present if name not in needed]

    async def _stack(self, engine: Engine) -> Stack:
        """The project as it is now, but with the files that the update used, even if others have been used since."""
        now = await Stack(engine, ProjectRecord(source=self.source)).reread()
        return replace(now, record=now.record.model_copy(update={"source": self.source}))

    def _edited(self, definition: Definition) -> list[str]:
        now = {name: definition.digest(name) for name in definition.services}
        return [name for name, digest in self.digests.items() if now.get(name) != digest]

    def _present(self, definition: Definition, members: Collection[str]) -> list[str]:
        return [name for name in members if name in definition.services and definition.stack.containers_of(name)]

    async def _up(self, definition: Definition, members: Collection[str]) -> None:
        # Not --no-deps: some releases then hash the service differently, and the next plain `up` recreates it.
        change = await converge(definition, self._present(definition, members), keep_scale=True)
        if change.effects:
            await definition.run("up", *change.options, "--pull=never", services=change.named)


def _half_replaced(stack: Stack) -> tuple[list[ContainerSummary], list[tuple[ContainerSummary, str]]]:
    """What an interrupted `up` left. Compose creates `ID_name`, removes the old container, then renames the new one.

    Returns the new containers whose old one still exists, and then the others, each with the name that it should have.
    """
    names = {container.name for container in stack.containers}
    surplus, misnamed = [], []
    for container in stack.containers:
        if container.state == "created" and (found := _TEMPORARY_NAME.match(container.name)):
            if found[1] in names:
                surplus.append(container)
            else:
                misnamed.append((container, found[1]))
    return surplus, misnamed


def by_service(containers: Sequence[Container]) -> dict[str, list[Container]]:
    found: dict[str, list[Container]] = {}
    for container in containers:
        found.setdefault(container.config.labels.get(labels.SERVICE, ""), []).append(container)
    return found


async def project_candidate(
    stack: Stack, chosen: Sequence[str], containers: Sequence[Container], image_checks: Mapping[str, ImageCheck]
) -> Candidate:
    """An update of the `chosen` services or, without any, of those that run and of all that they depend on."""
    engine, definition, groups = stack.engine, await load(stack), by_service(containers)
    running = [name for name in definition.services if any(map(labels.is_up, stack.containers_of(name)))]
    looked_at = [name for name in chosen or definition.with_dependencies(running) if name in groups]
    stack.require_services(",".join(looked_at), definition.services)
    update = ProjectUpdate(name=stack.name, source=stack.source)
    candidate = Candidate(engine, update, [stack.lock], groups)
    for name in looked_at:
        worst = max((image_checks[container.id] for container in groups[name]), key=lambda found: found.needs_pull)
        candidate.image_checks[name] = worst if definition.is_pulled(name) else ImageCheck("local")
    if chosen and (stopped := [n for n in chosen if n not in definition.with_dependencies(running)]):
        raise Failed(f"{stopped[0]} of {stack.name} is not running.", "Use compose.pull, then compose.up.")

    changed = await definition.changed()
    stale = [name for name, image_check in candidate.image_checks.items() if image_check.needs_pull]
    scope, moving, tied = await _affected_services(definition, stale, running)
    if unapplied := [name for name in scope if name in changed or (name not in groups and definition.replicas(name))]:
        definition.require_variables(changed & set(scope))
        raise Failed(
            f"The definition of {', '.join(unapplied)} in {stack.name} is not what runs, so an update would apply"
            " edits that no rollback could take back.",
            "Apply them with compose.up first.",
        )
    if changed:
        candidate.warnings.append(f"Edits to {', '.join(sorted(changed))} have not been applied; compose.up does that.")

    with_containers = [name for name in scope if name in groups]
    for name in sorted(with_containers, key=lambda name: name not in stale):
        oldest = max(groups[name], key=lambda container: image_checks[container.id].needs_pull)
        await update.add(engine, name, oldest, moves=name in moving)
        update.digests[name] = definition.digest(name)
        if name in tied - moving:
            candidate.effects.append(f"recreate {name} too, as it shares the network or volumes of an updated service")
        elif name not in moving and name not in running:
            candidate.effects.append(f"start {name}, which an updated service depends on")
        if name in moving and definition.always_pulls(name):
            candidate.warnings.append(
                f"The pull_policy of {name} makes `docker compose up` pull, which would bring the new image back"
                " after a rollback. Pinning a digest in the file prevents that."
            )
    update.may_end = [name for name in update.members if name not in running or name in labels.jobs(stack.containers)]
    candidate.warnings += await network_loss_warnings(definition, moving | tied)
    candidate.basis += update.digests.values()
    return candidate


async def _affected_services(
    definition: Definition, stale: Sequence[str], running: Sequence[str]
) -> tuple[list[str], set[str], set[str]]:
    """What updating the `stale` services involves.

    Returns all the services that Compose will consider, those that get another image, and those that are recreated
    because they share the network or volumes of one that does.
    """
    stack = definition.stack
    scope = definition.with_dependencies(stale)
    pulled = {definition.image(name) for name in stale}
    while True:
        moving = set()
        for name in scope:
            image = await stack.engine.image(definition.image(name))
            image_id = image.id if image else None
            if definition.image(name) in pulled or any(c.image_id != image_id for c in stack.containers_of(name)):
                moving.add(name)
        tied = definition.borrowers(moving) & {*running, *scope}
        if tied <= set(scope):
            return scope, moving, tied
        scope = definition.with_dependencies([*scope, *tied])
