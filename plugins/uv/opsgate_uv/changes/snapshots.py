"""What a change did to a project: how a failed one is rolled back, and what its undo takes back."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opsgate import ConnectionLost, Failed, Machine, OpsError, Plan, Result, Undo
from opsgate_uv.changes.files import Files, differing, digest, file_effects, project_diff, read_files, will_write
from opsgate_uv.changes.record import ChangeRecord
from opsgate_uv.changes.reversal import Reversal
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.installs import Install, install_changes
from opsgate_uv.project.manifests import Manifest
from opsgate_uv.project.venv import read_environment
from opsgate_uv.project.workspace import touch_members
from opsgate_uv.tool import tool


async def plan_files(project: Project, before: Files, after: Files, result: Result) -> Plan:
    """A change that only writes files."""
    machine, snapshot = project.machine, ProjectSnapshot.of(project, before)
    await will_write(machine, differing(before, after))
    return Plan(
        file_effects(before, after),
        lambda: snapshot.write(machine, after),
        undo=snapshot,
        basis=[*digest(before), *digest(after)],
        locks=project.locks,
        diff=project_diff(machine.context, before, after),
        result=result,
    )


@tool.undo("project")
class ProjectSnapshot(ChangeRecord, Undo):
    @classmethod
    def of(cls, project: Project, files: Files) -> "ProjectSnapshot":
        return cls(root=project.root, folder=project.folder, lock=project.locks[0], files=files, written={})

    async def fingerprint(self, machine: Machine) -> str:
        """Of what the change has written and installed. For a record from 0.1.0, of all that it saved."""
        paths = self.files if self.written is None else self.written
        for path in (self.root, *paths):
            await machine.confine(path)
        parts = digest(await read_files(machine, paths))
        if self.written is None and self.packages is not None:
            environment = await read_environment(machine, self.root)
            parts += [environment.state, repr(environment.packages)]
        elif moved := install_changes(self.installs, self.installed):
            now = (await read_environment(machine, self.root)).installs
            parts += [repr(now.get(package.name)) for package in moved]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        record = self if self.written is not None and after else await self._as_if_all_were_ours(machine)
        reversal = await Reversal.of(machine, record)
        if record is not self and await self.fingerprint(machine) != after:
            reversal.lost.append("any that was done to the files and packages listed here")
            reversal.deletes_environment &= not reversal.environment_works
        await machine.touch(self.folder)
        await touch_members(machine, self.root, Manifest(reversal.now.get(f"{self.root}/pyproject.toml") or b""))
        await will_write(machine, reversal.paths)
        redo = ProjectSnapshot(root=self.root, folder=self.folder, lock=self.lock, files=reversal.now, written={})
        if reversal.environment and reversal.environment_works:
            redo.watch(reversal.environment, self.sync_flags)
        return Plan(
            reversal.effects,
            lambda: reversal.apply(redo),
            undo=redo if reversal.lost else None,
            destroys=bool(reversal.lost),
            keeps_later_work=True,
            basis=[*digest(reversal.now), *digest(reversal.files), *reversal.effects, *reversal.lost],
            locks=[self.lock],
            warnings=[*(f"Later work is lost: {loss}." for loss in reversal.lost), *reversal.warnings],
            diff=project_diff(machine.context, reversal.now, reversal.files),
            compare=reversal.differences,
        )

    @asynccontextmanager
    async def guard(self, machine: Machine) -> AsyncIterator[None]:
        """Take the change back if the block fails, times out or is cancelled."""
        try:
            yield
        except ConnectionLost:
            raise  # uv may still be running there; the undo remains
        except BaseException as error:
            try:
                outcome = await self._roll_back(machine)
            except OpsError as second:
                outcome = f"Putting the project back failed too. {second.message} {second.hint}"
            if isinstance(error, OpsError):
                error.hint = f"{outcome} {error.hint}".strip()
            raise

    async def take_back_files(self, machine: Machine) -> None:
        """Start again from the files without this change, but with what others have done meanwhile."""
        reversal = await Reversal.of(machine, self.model_copy(update={"packages": None}))
        if reversal.lost:
            raise Overtaken(f"The project was changed meanwhile: {'; '.join(reversal.lost)}.")
        await reversal.write_files()
        self.files, self.written = reversal.files, {}

    async def _roll_back(self, machine: Machine) -> str:
        """Nobody can be asked here, so where work would be lost the choice is left to the undo."""
        reversal = await Reversal.of(machine, self)
        if reversal.lost:
            lost = "; ".join(reversal.lost)
            return f"The change was not taken back, since work done meanwhile would be lost: {lost}. Its undo asks."
        await reversal.apply(self.model_copy(deep=True))
        is_as_before = reversal.files == self.files and (self.packages is None or reversal.installs == self.installs)
        self.written, self.installed = {}, dict(self.installs)
        if is_as_before:
            return "The project is as it was before the call."
        kept = "The change was taken back, and what was done to the project meanwhile was kept."
        return " ".join([kept, *reversal.warnings])

    async def _as_if_all_were_ours(self, machine: Machine) -> ChangeRecord:
        """For a record that does not say what the change left, because it is from 0.1.0 or was cut short."""
        for path in self.files:
            await machine.confine(path)
        record = self.model_copy(update={"written": await read_files(machine, self.files)})
        if self.packages is not None:
            record.installed = (await read_environment(machine, self.root)).installs
        if self.packages is not None and self.written is None:
            same = {name: found for name, found in record.installed.items() if found.version == self.packages.get(name)}
            record.installs = {name: Install(version, "unknown") for name, version in self.packages.items()} | same
        return record


class Overtaken(Failed):
    """Someone else's work now overlaps a change that is still running."""
