import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

from pydantic import Field, model_validator

from opsgate import Context, Denied, Failed, InvalidInput, Machine, NotFound, Plan, together
from opsgate_homelab.actions.flux.compose.inputs import Names
from opsgate_homelab.actions.flux.rollout.selection import UpdateInput, plans_for
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.files import FilesMissing
from opsgate_homelab.compose.stack import Stack, find_stack, with_containers
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container
from opsgate_homelab.rollout.containers import container_candidate
from opsgate_homelab.rollout.projects import project_candidate
from opsgate_homelab.rollout.registry import ImageCheck, check_images
from opsgate_homelab.rollout.rejected import without_rejected
from opsgate_homelab.rollout.results import UpdateResult
from opsgate_homelab.rollout.runner import Candidate, Rollout, RolloutOptions
from opsgate_homelab.tools import flux

AT_ONCE = 4
"""Planning a project starts Compose several times, and a small host has few cores."""

CandidateFactories = dict[str, Callable[[], Awaitable[Candidate]]]
"""For each project or container by name, the function that works out what there is to update in it."""


class UpdateProjectsInput(UpdateInput):
    naming: ClassVar = "project"

    project: Names | None = None
    service: Names | None = None
    backup: bool = Field(False, description="Back each project up first")

    def terms(self) -> RolloutOptions:
        return replace(super().terms(), backup=self.backup)

    @model_validator(mode="after")
    def _services_are_of_one_project(self) -> Self:
        if self.service and len(self.names) != 1:
            raise ValueError("`service` needs exactly one `project`")
        return self


class UpdateContainersInput(UpdateInput):
    naming: ClassVar = "container_id"

    container_id: Names | None = None


@flux.change("compose", "update", destroys=True, scope=UpdateInput.scope)
async def update_projects(where: Machine | Context, params: UpdateProjectsInput) -> Plan | list[Plan]:
    """Update one project, a comma list or `all`: pull, recreate what changed, watch health, roll back on failure.

    Projects go in turn under one approval, and `all` on every host needs host=all too. A health check has
    `wait_seconds` (default 60) to pass. A container without one must stay up that long (default 15) with no restart.
    By default a failure rolls back only services without writable mounts, since new code may have migrated their
    data, and nothing is rolled back for being slow to start; `on_failure` overrides that. The undo goes back for all,
    and compose.rollback for one project, with the data that `backup` or `snapshot` saved.
    """

    async def plan(machine: Machine, names: list[str]) -> list[Plan]:
        engine = await engine_of(machine)
        stacks = [await find_stack(machine, name) for name in names] or list((await with_containers(engine)).values())
        if stopped := [stack.name for stack in stacks if not any(map(labels.is_up, stack.containers))]:
            if names:
                raise Failed(f"{stopped[0]} is not running on {machine.name}.", "Use compose.pull, then compose.up.")
            machine.context.note(f"On {machine.name}, stopped and left alone: {', '.join(stopped)}.")
        stacks = [stack for stack in stacks if stack.name not in stopped]
        containers = await engine.inspect_all([container.id for stack in stacks for container in stack.containers])
        found = await check_images(engine, containers, versions=True)
        factories: CandidateFactories = {}
        for stack in stacks:
            ids = {container.id for container in stack.containers}
            members = [container for container in containers if container.id in ids]
            if names or any(found[container.id].status != "current" for container in members):
                services = list(dict.fromkeys(map(labels.service_of, stack.select(params.service))))
                checks = found if params.force else await without_rejected(machine, stack.name, found)
                chosen = services if params.service else []
                factories[stack.name] = partial(project_candidate, stack, chosen, members, checks)
        _note_current(machine, [stack.name for stack in stacks if stack.name not in factories])
        return await _plans(machine, factories, params)

    async def find(machine: Machine, names: list[str]) -> set[str]:
        return (await with_containers(await engine_of(machine))).keys() & names

    return await plans_for(where, params, plan, find)


@flux.change("container", "update", destroys=True, scope=UpdateInput.scope)
async def update_containers(where: Machine | Context, params: UpdateContainersInput) -> Plan | list[Plan]:
    """Update one container, a comma list or `all`: pull, recreate if changed, watch health, roll back on failure.

    It works as compose.update does. `all` is the running containers that are in no Compose project. One that is
    in a project is updated through Compose, where the project's files can be read.
    """

    async def plan(machine: Machine, names: list[str]) -> list[Plan]:
        engine = await engine_of(machine)
        if names:
            containers = await together(map(engine.find, names))
        else:
            rows = [row for row in await engine.containers() if labels.is_up(row) and not labels.project_of(row)]
            containers = await engine.inspect_all([row.id for row in rows])
        stacks = list((await with_containers(engine)).values()) if names else []
        found = await check_images(engine, containers, versions=True)
        current = [c.name for c in containers if not names and found[c.id].status == "current"]
        _note_current(machine, current)
        factories: CandidateFactories = {
            c.name: partial(_candidate, engine, c, stacks, found, params.force)
            for c in containers
            if c.name not in current
        }
        return await _plans(machine, factories, params)

    async def find(machine: Machine, names: list[str]) -> list[str]:
        engine, present = await engine_of(machine), []
        for name in names:
            with suppress(NotFound):
                await engine.find(name)
                present.append(name)
        return present

    return await plans_for(where, params, plan, find)


async def _candidate(
    engine: Engine, container: Container, stacks: list[Stack], found: Mapping[str, ImageCheck], force: bool
) -> Candidate:
    stack = next((stack for stack in stacks if any(c.id == container.id for c in stack.containers)), None)
    if not force:
        found = await without_rejected(engine.machine, stack.name if stack else container.name, found)
    if stack and found[container.id].needs_pull:
        members = await engine.inspect_all([row.id for row in stack.containers])
        service = container.config.labels[labels.SERVICE]
        with suppress(FilesMissing):  # as with a stack that Portainer keeps inside its own volume
            return await project_candidate(
                stack, [service], members, await check_images(engine, members, versions=True)
            )
    return await container_candidate(engine, container, found[container.id])


def _note_current(machine: Machine, names: list[str]) -> None:
    if names:
        machine.context.note(f"On {machine.name}, already current: {', '.join(names)}.")


async def _plans(machine: Machine, factories: CandidateFactories, params: UpdateInput) -> list[Plan]:
    terms, slots = params.terms(), asyncio.Semaphore(AT_ONCE)

    async def plan(name: str) -> Plan:
        async with slots:
            try:
                return await Rollout(await factories[name](), terms).plan()
            except (Failed, Denied, InvalidInput) as error:
                if params.names:
                    raise
                warning = f"Cannot be updated. {error.message} {error.hint}"
                return Plan(warnings=[warning], result=UpdateResult(name=name, services=[]))

    return await together(map(plan, factories))
