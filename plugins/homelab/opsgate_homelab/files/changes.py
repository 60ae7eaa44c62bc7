"""What scout adds to the core's file changes: `validate` and `reload`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field

from opsgate import (
    CallerCommand,
    CommandFailed,
    CommandLine,
    FileChange,
    FilesUndo,
    InvalidInput,
    Machine,
    NotFound,
    OpsError,
    Plan,
    split_command,
)
from opsgate_homelab.files.entries import PathInput, readable
from opsgate_homelab.files.reloading import ContainerRestart, find_reloaded, needs_daemon_reload
from opsgate_homelab.system import systemd
from opsgate_homelab.tools import scout

VALIDATE_BYTES = 2**16


class ChangeInput(PathInput):
    # BaseModel has a method named `validate`.
    check: CommandLine | None = Field(
        None, alias="validate", description="Command that must pass afterwards, or all is put back. %s is the path"
    )
    reload: systemd.UnitName | None = Field(
        None, description="systemd unit to reload, or container to restart, afterwards"
    )


@dataclass
class FollowUp:
    """What happens once a change's files are in place. If it fails, they are put back."""

    machine: Machine
    validate: CallerCommand | None = None
    folder: str | None = None
    """Where `validate` runs."""
    unit: systemd.Unit | None = None
    restart: ContainerRestart | None = None
    changes_unit_files: bool = False
    """Whether they are the unit's own, for which a reload is not enough."""
    reads_unit_files: bool = False
    reload_began: bool = False

    @classmethod
    async def of(cls, machine: Machine, params: ChangeInput, target: str, folder: str) -> Self:
        validate = None
        if params.check:
            argv = [target if word == "%s" else word for word in split_command(params.check)]
            validate = CallerCommand(argv, sudo=params.sudo)
        reloaded = await find_reloaded(machine, params.reload) if params.reload else None
        if isinstance(reloaded, ContainerRestart):
            return cls(machine, validate, folder, restart=reloaded)
        return cls(machine, validate, folder, reloaded)

    async def plan(self, change: FileChange, warnings: Sequence[str] = ()) -> Plan:
        """The change's plan, with this added."""
        paths = [step.after.path for step in change.steps]
        if self.validate or self.unit or self.restart:
            if not change.steps:
                self.machine.context.note("Nothing changes, so nothing was validated or reloaded.")
                return Plan()
            if lost := [readable(step.before.path) for step in change.steps if not step.before.can_be_restored]:
                raise InvalidInput(f"{lost[0]} is too large to be put back.", "Leave out `validate` and `reload`.")
        if self.unit:
            self.changes_unit_files = any(map(self.unit.may_be_defined_in, paths))
        self.reads_unit_files = self.changes_unit_files or await needs_daemon_reload(self.machine, paths)
        effects = self._effects()
        if effects:
            change = replace(change, check=self._run, after_put_back=self._reload_old_config)
        plan = await change.plan(ScoutFilesUndo)
        if isinstance(plan.undo, ScoutFilesUndo):
            plan.undo.reload = self.unit.unit if self.unit else None
            plan.undo.restart = self.restart.container.name if self.restart else None
        steps = len(plan.effects)
        plan = replace(
            plan,
            effects=[*plan.effects, *effects],
            basis=[*plan.basis[:steps], *effects, *plan.basis[steps:]],
            warnings=[*warnings, *plan.warnings, *(self.restart.warnings(paths) if self.restart else ())],
            side_command=self.validate.for_rules if self.validate else None,
            time_limit=self.machine.context.limits.job_timeout if self.validate else None,
        )
        if self.restart and self.restart.is_due:
            container = self.restart.container
            await self.machine.touch(*container.folders)
            plan = replace(plan, locks=[*plan.locks, *container.locks], acts_as=["flux.container.restart"])
        return plan

    def _effects(self) -> list[str]:
        effects = []
        if self.validate:
            verb = "validate as root" if self.validate.sudo else "validate"
            effects.append(f"{verb} with: {self.validate}")
        if self.reads_unit_files:
            effects.append("have systemd read its unit files again")
        if self.unit:
            effects.append(f"{self.verb(self.unit)} {self.unit.unit}")
        if self.restart and self.restart.is_due:
            effects.append(f"restart the container {self.restart.container.title}")
        return effects

    def verb(self, unit: systemd.Unit) -> systemd.Verb:
        """A reload leaves a unit running by its old unit file."""
        return "restart" if self.changes_unit_files else unit.reload_verb

    async def _run(self) -> None:
        machine = self.machine
        if self.validate:
            async with machine.context.stoppable():
                done = await machine.run(
                    self.validate.argv,
                    cwd=self.folder,
                    sudo=self.validate.sudo,
                    ok=None,
                    max_bytes=VALIDATE_BYTES,
                    timeout=machine.context.limits.job_timeout,
                )
            if done.exit_code:
                message = f"validate exited with code {done.exit_code} on {machine.name}."
                raise CommandFailed(message, "Its output says why.", output=done.output())
        self.reload_began = True
        if self.reads_unit_files:
            await systemd.read_unit_files(machine)
        if self.unit:
            await systemd.control(machine, self.verb(self.unit), self.unit.unit)
        if self.restart and self.restart.is_due:
            await self.restart.run()

    async def _reload_old_config(self) -> str:
        """A failed reload may have stopped the unit or container, or left it with part of the new config."""
        if not self.reload_began:
            return ""
        name = "systemd"
        try:
            if self.reads_unit_files:
                await systemd.read_unit_files(self.machine)
            if self.unit and self.unit.is_up:
                name = self.unit.unit
                await systemd.control(self.machine, self.verb(await systemd.find_unit(self.machine, name)), name)
            elif self.restart and self.restart.is_due:
                name = self.restart.container.name
                await self.restart.run()
            else:
                return ""
        except OpsError as error:
            return f"{name} did not take the old config either: {error.message}"
        return f"{name} runs with the old config."


@scout.undo("files")
class ScoutFilesUndo(FilesUndo):
    reload: str | None = None
    restart: str | None = None
    """A container's name."""

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        change = await self.change_back(machine, after)
        unit = await systemd.find_unit(machine, self.reload) if self.reload and change.steps else None
        follow_up = FollowUp(machine, unit=unit)
        if self.restart and change.steps:
            try:
                follow_up.restart = await ContainerRestart.of(machine, self.restart)
            except NotFound:
                machine.context.note(f"The container {self.restart} is gone, so nothing is restarted.")
        plan = await follow_up.plan(change)
        acts_as = {"scout.remove" for step in change.steps if not step.after.type}
        acts_as |= {"scout.write" for step in change.steps if not step.before.type}
        acts_as |= {f"flux.service.{follow_up.verb(unit)}"} if unit else set()
        return replace(plan, acts_as=sorted({*acts_as, *plan.acts_as}))
