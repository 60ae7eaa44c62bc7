"""The stored record of a deployment: its files as they were, and what ran from them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import Field

from opsgate import FileChange, FileStep, FilesUndo, Machine, NotFound, Plan, is_within
from opsgate_homelab.compose import activity, labels
from opsgate_homelab.compose.definition import load
from opsgate_homelab.compose.hazards import hazards, one_way
from opsgate_homelab.compose.launch import Launch
from opsgate_homelab.compose.source import Source
from opsgate_homelab.compose.stack import Stack, stack_from
from opsgate_homelab.compose.survey import Survey
from opsgate_homelab.compose.verdicts import StackHealth, Watched
from opsgate_homelab.compose.watch import ROLLBACK_TIMEOUTS
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.files.changes import ScoutFilesUndo
from opsgate_homelab.tools import flux


@flux.undo("compose_deploy")
class DeployUndo(FilesUndo):
    source: Source
    running: list[str]
    """The services that ran before."""
    added: list[str]
    """Those that had no container."""
    started: list[str] = Field(default_factory=list)
    """Those that were stopped."""
    networks: list[str] = Field(default_factory=list)
    """Those that it created, as are the volumes."""
    volumes: list[str] = Field(default_factory=list)
    digests: dict[str, str] = Field(default_factory=dict)
    """Of the definition of each service that ran just as its files said."""

    def subjects(self) -> list[str]:
        return [self.source.name]

    async def fingerprint(self, machine: Machine) -> str:
        """It leaves out container ids, so that a deployment which went back by itself leaves no undo."""
        stack = await stack_from(await engine_of(machine), self.source)
        states = sorted((labels.service_of(c), c.labels.get(labels.HASH), labels.is_up(c)) for c in stack.containers)
        return f"{await super().fingerprint(machine)}\n{json.dumps(states)}"

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        files = await self.change_back(machine, after)
        stack = await stack_from(await engine_of(machine), self.source)
        await stack.touch()
        plan = await files.plan(ScoutFilesUndo)
        running, edited = await self._to_run(stack, after), edited_files(files.steps)
        going, stopping = self._going(stack), self._stopping(stack)
        launch = await _launch(await drafted(stack, files), running, edited, going)
        effects = [
            *plan.effects,
            *(f"remove container {container.name} ({container.state})" for container in going),
            *(f"remove network {name}, if nothing is on it" for name in self.networks if going),
            *(launch.effects if launch else ()),
            *(f"stop {container.name}" for container in stopping),
        ]
        risks = self._risks(launch) if launch else []
        if with_data := [container for container in going if any(mount.writable for mount in container.mounts)]:
            risks.append(f"The volumes and data of {activity.names(with_data)} stay.")
        left_alone = [name for name in self.running if name not in running]

        async def apply() -> StackHealth:
            await files.apply()
            return (await self.go_back(stack.engine, running, edited)).result

        return replace(
            plan,
            effects=effects,
            apply=apply,
            destroys=plan.destroys or bool(risks),
            basis=[*plan.basis, *effects, *(container.id for container in stack.containers)],
            locks=[*plan.locks, stack.lock],
            warnings=[
                *plan.warnings,
                *risks,
                *(f"{name} has been stopped since, and stays so." for name in left_alone),
            ],
            acts_as=["scout.write", "flux.compose.up", *(["flux.compose.down"] if going else [])],
            keeps_later_work=True,
        )

    async def go_back(self, engine: Engine, running: Sequence[str], edited: Sequence[str]) -> Watched:
        """Once the files are back: make the containers so too."""
        stack = await stack_from(engine, self.source)
        await activity.remove_in_order(engine, self._going(stack))
        await activity.stop_in_order(engine, self._stopping(stack))
        launch = await _launch(await stack_from(engine, self.source), running, edited)
        if launch:
            await launch.run()
        if self.networks:
            await activity.remove_unused_networks(engine, stack.name, self.networks)
        return await Watched.of(stack, launch.change.touched if launch else (), ROLLBACK_TIMEOUTS)

    async def remove_new_volumes(self, engine: Engine) -> None:
        """Only straight after a failure, when they hold nothing but a bad first start."""
        for name in self.volumes:
            with suppress(EngineError, NotFound):  # another container has come to use it, or it was never made
                await engine.call("DELETE", f"/volumes/{name}")

    def _going(self, stack: Stack) -> list[ContainerSummary]:
        return stack.containers_of(*self.added)

    def _stopping(self, stack: Stack) -> list[ContainerSummary]:
        return [container for container in stack.containers_of(*self.started) if labels.is_up(container)]

    async def _to_run(self, stack: Stack, after: str | None) -> list[str]:
        """What ran before, but for what someone has stopped or removed since. One that has crashed runs again."""
        if after is None:
            return self.running
        left_up = {service for service, _, is_up in json.loads(after.rpartition("\n")[2]) if is_up}
        containers = await stack.engine.inspect_all([container.id for container in stack.containers])
        wanted = {c.config.labels[labels.SERVICE] for c in containers if not c.was_stopped}
        return [name for name in self.running if name in wanted or name not in left_up]

    def _risks(self, launch: Launch) -> list[str]:
        definition, change = launch.definition, launch.change
        other = [name for name in change.touched if definition.digest(name) != self.digests.get(name)]
        found = [f"The files will define {name} otherwise than it ran before the deployment." for name in other]
        if why := one_way(change):
            found.append(f"{why} The data stays as it is.")
        return [*found, *(hazards(change) if other else ())]


def edited_files(steps: Sequence[FileStep]) -> list[str]:
    return [step.after.path for step in steps if not (step.before.is_folder or step.after.is_folder)]


async def drafted(stack: Stack, files: FileChange) -> Stack:
    """The project as it will be once these files are written."""
    folder, edited = stack.source.folder, edited_files(files.steps)
    real = await stack.machine.confine(folder, sudo=files.sudo)
    draft = {step.after.path: step.trial for step in files.steps if step.after.path in edited}
    # Compose may know the folder by a link.
    draft |= {folder + path.removeprefix(real): content for path, content in draft.items() if is_within(path, real)}
    return stack.read_from(stack.source.model_copy(update={"draft": tuple(draft.items())}))


async def _launch(
    stack: Stack, running: Sequence[str], edited: Sequence[str], going: Sequence[ContainerSummary] = ()
) -> Launch | None:
    if not running:
        return None
    stack = replace(stack, all_containers=[container for container in stack.all_containers if container not in going])
    definition = await load(stack, services=running)
    if not (services := [name for name in running if name in definition.services]):
        return None
    survey = await Survey.of(definition)
    survey.everyone = [container for container in survey.everyone if container.id not in {c.id for c in going}]
    return await Launch.of(survey, services, pulls=False, edited_files=edited)
