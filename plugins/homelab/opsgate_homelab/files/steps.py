"""A file change as a whole: its plan, its check and reload, putting it back, and its undo."""

import posixpath
import shlex
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from opsgate import (
    CommandFailed,
    CommandLine,
    Denied,
    Feed,
    InvalidInput,
    Machine,
    OpsError,
    Plan,
    Undo,
    split_command,
    together,
)
from opsgate_homelab.files.diffs import masked_diff
from opsgate_homelab.files.entries import PathInput, readable
from opsgate_homelab.files.nodes import MAX_KEPT, Node, become, survey, with_contents
from opsgate_homelab.system import systemd
from opsgate_homelab.tools import scout


class ChangeInput(PathInput):
    # BaseModel has a method named `validate`.
    check: CommandLine | None = Field(
        None, alias="validate", description="Command that must pass afterwards, or all is put back. %s is the path"
    )
    reload: systemd.UnitName | None = Field(None, description="systemd unit to reload afterwards")


@dataclass(frozen=True)
class Step:
    before: Node
    after: Node
    feed: Feed | None = None

    def __str__(self) -> str:
        before, after = self.before, self.after
        what = "folder " if before.is_folder or after.is_folder else "link " if before.is_link or after.is_link else ""
        verb = "remove" if not after.type else "change" if before.type else "create"
        mode = f", mode {after.mode:o}" if after.mode not in (None, before.mode) and not after.is_link else ""
        owner = f", owner {after.owner}" if before.type and after.owner not in (None, before.owner) else ""
        return f"{verb} {what}{readable(after.path)}{mode}{owner}"


@dataclass
class Change:
    machine: Machine
    steps: list[Step]
    sudo: bool
    check: list[str] | None = None
    check_in: str | None = None
    unit: systemd.Unit | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    async def of(cls, machine: Machine, steps: list[Step], params: ChangeInput, target: str, folder: str) -> Self:
        """`validate` will run in `folder`."""
        check = [target if word == "%s" else word for word in split_command(params.check)] if params.check else None
        unit = await systemd.find_unit(machine, params.reload) if params.reload else None
        return cls(machine, steps, params.sudo, check, folder, unit)

    async def plan(self) -> Plan:
        if not self.steps:
            if self.check or self.unit:
                self.machine.context.note("Nothing changes, so nothing was validated or reloaded.")
            return Plan()
        lost = [readable(step.before.path) for step in self.steps if not step.before.can_be_restored]
        if lost and (self.check or self.unit):
            raise InvalidInput(f"{lost[0]} is too large to be put back.", "Leave out `validate` and `reload`.")
        as_root = " as root" * self.sudo
        effects = [f"{step}{as_root}" for step in self.steps]
        effects += [f"validate{as_root} with: {shlex.join(self.check)}"] if self.check else []
        effects += [f"{self.unit.reload_verb} {self.unit.unit}"] if self.unit else []
        too_large = [f"{path} is over {MAX_KEPT // 2**20} MiB, so there will be no undo." for path in lost]
        undo = Restore(nodes=[step.before for step in self.steps], sudo=self.sudo, reload=self.unit and self.unit.unit)
        return Plan(
            effects,
            self.apply,
            undo=None if lost else undo,
            basis=[*effects, *(f"{step.before.state} {step.after.state}" for step in self.steps)],
            locks=[f"file:{readable(step.after.path)}" for step in self.steps],
            warnings=[*self.warnings, *too_large],
            diff="".join([await self._diff(step) for step in self.steps]) or None,
            side_command=["sudo"] * self.sudo + self.check if self.check else None,
        )

    async def apply(self) -> None:
        started: list[Step] = []
        reloading = False
        try:
            for step in self.steps:
                started.append(step)
                if not await become(self.machine, step.before, step.after, self.sudo, step.feed):
                    self.machine.context.note(f"{readable(step.after.path)} is not empty, so it was kept.")
            await self._validate()
            if self.unit:
                reloading = True
                await systemd.reload_unit(self.machine, self.unit)
        except BaseException as error:
            said = await self._put_back(started, reloading)
            if isinstance(error, OpsError) and said:
                error.message = f"{error.message.removesuffix('.')}. {said}"
            raise

    async def _validate(self) -> None:
        if self.check:
            timeout = self.machine.context.limits.job_timeout
            done = await self.machine.run(
                self.check, cwd=self.check_in, sudo=self.sudo, ok=None, max_bytes=2**16, timeout=timeout
            )
            if done.exit_code:
                message = f"validate exited with code {done.exit_code} on {self.machine.name}."
                raise CommandFailed(message, "Its output says why.", output=done.output())

    async def _put_back(self, started: list[Step], reloaded: bool) -> str:
        """Take back what this change did, and nothing that another writer has done since. Says how that went."""
        restored, kept = False, []
        try:
            current = await survey(self.machine, [step.after.path for step in started], self.sudo)
            for step, now in reversed([*zip(started, current, strict=True)]):
                if now.state == step.before.state:
                    continue
                is_ours = (now.type, now.mark) == (step.after.type, step.after.mark) and step.before.can_be_restored
                if is_ours and await become(self.machine, now, step.before, self.sudo):
                    restored = True
                else:
                    kept.append(readable(now.path))
        except OpsError as error:
            return f"It could not be put back: {error.message}"
        said = ["All was put back as it was."] if restored and not kept else []
        if restored and kept:
            said = [f"All was put back but {', '.join(kept)}, which something else has changed."]
        elif kept and (self.check or self.unit):
            said = [f"Something else has changed {', '.join(kept)}, so it was not put back."]
        if self.unit and reloaded and restored:
            said.append(await self._revive(self.unit))
        return " ".join(said)

    async def _revive(self, unit: systemd.Unit) -> str:
        """A failed reload may have stopped the unit, or left it with part of the new config."""
        if not unit.is_up:
            return ""
        try:
            await systemd.reload_unit(self.machine, await systemd.find_unit(self.machine, unit.unit))
        except OpsError as error:
            return f"{unit.unit} did not take the old config either: {error.message}"
        return f"{unit.unit} runs with the old config."

    async def _diff(self, step: Step) -> str:
        old, new = (node.content if node.is_file else b"" for node in (step.before, step.after))
        if old is None or new is None or not await self.machine.may_read(step.after.path):
            return ""
        names = (node.path if node.type else "/dev/null" for node in (step.before, step.after))
        return masked_diff(self.machine.context, old, new, *names)


@scout.undo("files")
class Restore(Undo):
    nodes: list[Node]
    """As they were, in the order in which they were changed."""
    sudo: bool = False
    reload: str | None = None

    async def fingerprint(self, machine: Machine) -> str:
        return readable("\n".join(node.state for node in await self._now(machine)))

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        for path in await together(machine.confine(node.path, sudo=self.sudo, follow=False) for node in self.nodes):
            if all(path != node.path for node in self.nodes):
                raise Denied(f"A link now leads this undo to {readable(path)}.", "Put the folder back first.")
        current = await with_contents(machine, await self._now(machine), self.sudo)
        steps = [Step(now, old) for now, old in zip(current, self.nodes, strict=True) if now.state != old.state]
        unit = await systemd.find_unit(machine, self.reload) if self.reload and steps else None
        plan = await Change(machine, steps[::-1], self.sudo, unit=unit).plan()
        plan.undo = None
        return plan

    async def _now(self, machine: Machine) -> list[Node]:
        return await survey(machine, [node.path for node in self.nodes], self.sudo)


async def places_for(machine: Machine, paths: Sequence[str], sudo: bool) -> tuple[list[Step], list[Node]]:
    """The steps that create the missing folders above these files, and what is at each path now."""
    folders = sorted({folder for path in paths for folder in _above(path)})
    nodes = await survey(machine, [*folders, *paths], sudo)
    above, files = nodes[: len(folders)], nodes[len(folders) :]
    for node in above:
        if (node.type and not node.is_folder) or node.path in paths:
            raise InvalidInput(f"{readable(node.path)} on {machine.name} is a file, not a folder.", "Check the path.")
    for node in files:
        if node.type and not node.is_file:
            raise InvalidInput(f"{readable(node.path)} on {machine.name} is not a regular file.", "Name a file.")
    missing = [node for node in above if not node.type]
    await together(machine.confine(node.path, sudo=sudo) for node in missing)
    steps = [Step(node, Node(path=node.path, type=stat.S_IFDIR)) for node in missing]
    return steps, await with_contents(machine, files, sudo)


def _above(path: str) -> list[str]:
    folder = posixpath.dirname(path)
    return [] if folder == "/" else [*_above(folder), folder]
