"""Every change to a project's dependencies goes through `ProjectChange`.

It runs uv on a temporary copy to make the plan. Applying writes the files that the plan showed and syncs the
environment. If that fails, the project is restored from a snapshot.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from pydantic import Field

from opsgate import Failed, Plan, Result
from opsgate_uv.changes.rehearsal import Rehearsal, SyncPreview, preview_sync, rehearse
from opsgate_uv.changes.snapshots import (
    Files,
    ProjectSnapshot,
    digest,
    file_effects,
    project_diff,
    read_files,
    uninstall,
    write_files,
)
from opsgate_uv.process import NeedsBuild
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.package_changes import PackageChange, changes_between, describe_changes
from opsgate_uv.project.venv import Environment, set_aside


class DependencyChanges(Result):
    project: str
    locked: list[PackageChange] = Field(default_factory=list)
    installed: list[PackageChange] = Field(default_factory=list)
    complete: bool = True
    """False for a plan whose packages could not be worked out."""
    as_planned: bool = Field(True, exclude=True)

    def text(self) -> str:
        lines = [f"project: {self.project}"]
        if not self.as_planned and (self.locked or self.installed):
            lines.append("what changed:")
            lines += [f"- {line}" for line in describe_changes(self.locked, self.installed)]
        return "\n".join(lines)


@dataclass
class ProjectChange:
    project: Project
    intent: str
    """What is asked for, in a few words."""
    edits: Sequence[Sequence[str]] = ()
    """uv commands that edit the manifest and leave the environment alone."""
    lock_flags: Sequence[str] = ()
    sync_flags: Sequence[str] | None = None
    """None leaves the environment alone."""
    also_uninstall: Sequence[str] = ()
    incomplete_because: str = ""
    """Why the change cannot be rehearsed. If this is set, the plan is incomplete and counts as a destroy."""
    locks_script: bool = False
    """Gives a script a lock file if it has none."""
    frozen: bool = False
    """The files must stay as they are."""

    before: Files = field(init=False)
    environment: Environment = field(init=False)
    expected: DependencyChanges = field(init=False)
    _rehearsal: Rehearsal | None = field(init=False, default=None)

    async def plan(self, then: Callable[[], Awaitable[DependencyChanges]] | None = None) -> Plan:
        """`then` runs after the change, and returns the call's result. If it raises, the change is rolled back."""
        project = self.project
        self.before = await read_files(project.machine, project.definition_files)
        self.environment = await project.environment()
        if self._syncs_venv and self.environment.state == "foreign":
            raise Failed(f"{self.environment.fault}.", "Move it away, then repeat the call.")
        if not self.incomplete_because:
            try:
                self._rehearsal = await self._rehearse()
            except NeedsBuild as error:
                self.incomplete_because = error.message
        plan = self._exact_plan(self._rehearsal) if self._rehearsal else self._incomplete_plan()
        snapshot = self._snapshot()

        async def apply() -> DependencyChanges:
            if await read_files(project.machine, project.definition_files) != self.before:
                raise Failed(f"{project.path} was edited while the change was planned.", "Repeat the call.")
            replacing = set_aside(project.machine, self.environment) if self._replaces_venv else nullcontext()
            async with snapshot.guard(project.machine), replacing:
                await self._apply()
                return await (then or self.outcome)()

        plan.apply = apply
        plan.undo = snapshot
        plan.locks = project.locks
        plan.result = self.expected
        if self._replaces_venv:
            if self._rehearsal and self._new_files(self._rehearsal) == self.before:
                plan.undo = None
            else:
                plan.warnings = [*plan.warnings, "An undo puts back the files, but not the old environment."]
        plan.basis = [*digest(self.before), *plan.effects, plan.diff or ""]
        return plan

    async def sync(self) -> None:
        """Bring the environment in line with the files as they are now. What was installed by hand stays."""
        project = self.project
        await project.apply("sync", *project.script_flags, *self.sync_flags or ())
        if self._syncs_venv:
            lock = LockFile(await project.machine.read_file(project.lock_path))
            installed = (await project.environment(refresh=True)).packages
            await uninstall(
                project.uv, project.root, installed.keys() - lock.versions.keys() - self._installed_by_hand()
            )

    async def outcome(self) -> DependencyChanges:
        """What has changed since the plan was made."""
        project = self.project
        lock = LockFile(await project.machine.read_file(project.lock_path))
        locked = self._lock_changes(lock) if self._writes_lock else self.expected.locked
        installed = self.expected.installed
        if self._syncs_venv:
            now = (await project.environment(refresh=True)).packages
            installed = changes_between({} if self._replaces_venv else self.environment.packages, now)
            if not_updated := [
                package.name for package in locked if package.old and now.get(package.name) == package.old
            ]:
                project.uv.context.note(
                    f"Still at the old version in .venv: {', '.join(not_updated)}. project sync with the extra, group "
                    "or workspace member that needs them installs the new one."
                )
        planned = [package for package in self.expected.installed if package.old != package.new]
        as_planned = self.expected.complete and (locked, installed) == (self.expected.locked, planned)
        return DependencyChanges(project=project.path, locked=locked, installed=installed, as_planned=as_planned)

    @property
    def _syncs_venv(self) -> bool:
        return self.sync_flags is not None and not self.project.is_script

    @property
    def _writes_lock(self) -> bool:
        return not self.project.is_script or self.project.has_lock or self.locks_script

    @property
    def _replaces_venv(self) -> bool:
        environment = self.environment
        if not self._syncs_venv or environment.state == "missing":
            return False
        if self._rehearsal and self._rehearsal.sync:
            return self._rehearsal.sync.action == "replace"
        return environment.state == "broken" or bool(self.project.unmet_python_requirement(environment.python_version))

    @property
    def _old_lock(self) -> LockFile:
        return LockFile(self.before[self.project.lock_path])

    def _installed_by_hand(self) -> set[str]:
        """The installed packages that the old lock does not have, except those that were asked to be uninstalled."""
        return self.environment.packages.keys() - self._old_lock.versions.keys() - set(self.also_uninstall)

    def _lock_changes(self, lock: LockFile) -> list[PackageChange]:
        changes = changes_between(self._old_lock.labels(), lock.labels())
        return [package for package in changes if package.old or package.name not in lock.members]

    def _commands(self) -> list[Sequence[str]]:
        return [] if self.frozen else [*self.edits, ["lock", *self.project.script_flags, *self.lock_flags]]

    async def _rehearse(self) -> Rehearsal:
        project, flags = self.project, self.sync_flags
        in_place = None
        only_syncs = not self.edits and not self.lock_flags
        if flags is not None and only_syncs and (project.has_lock or project.is_script):
            # uv's own dry run, in the real project, is enough unless the lock has to change.
            in_place = await preview_sync(project, flags, self._old_lock.versions)
            if in_place.lock_is_current and project.has_lock:
                return Rehearsal(self.before, in_place)
            if self.frozen:
                raise Failed(f"{project.lock_path} is stale.", "project lock updates it.")
        # A script's environment is found by the script's path, so its temporary copy has none.
        rehearsal = await rehearse(project, self.before, self._commands(), flags if self._syncs_venv else None)
        if rehearsal.sync:
            # uv would reinstall the packages that come from a folder, but only because the copy has another path.
            lock = LockFile(rehearsal.files[project.lock_path])
            local = lock.members | {name for name, where in lock.sources.items() if "://" not in where}
            rehearsal.sync.changes[:] = [
                package for package in rehearsal.sync.changes if package.old != package.new or package.name not in local
            ]
        return Rehearsal(rehearsal.files, rehearsal.sync or in_place)

    def _new_files(self, rehearsal: Rehearsal) -> Files:
        return rehearsal.files if self._writes_lock else {**rehearsal.files, self.project.lock_path: None}

    def _exact_plan(self, rehearsal: Rehearsal) -> Plan:
        files, lock = self._new_files(rehearsal), LockFile(rehearsal.files[self.project.lock_path])
        locked = self._lock_changes(lock) if self._writes_lock else []
        installed = self._environment_changes(rehearsal.sync, lock) if rehearsal.sync else []
        self.expected = DependencyChanges(project=self.project.path, locked=locked, installed=installed)
        plan = Plan(diff=project_diff(self.project.machine.context, self.before, files))
        plan.effects = [
            *file_effects(self.before, files),
            *self._environment_effects(rehearsal.sync),
            *describe_changes(locked, installed),
        ]
        arriving = {package.name for package in (*locked, *installed) if package.new and self.sync_flags is not None}
        not_from_index = sorted(arriving & lock.sources.keys())
        plan.warnings = [f"{name} comes from {lock.sources[name]}, not from an index." for name in not_from_index]
        if self._replaces_venv and (
            lost := sorted(self.environment.packages.keys() - {package.name for package in installed})
        ):
            plan.warnings = [*plan.warnings, f"The new environment will not have {', '.join(lost)}."]
        plan.destroys = bool(not_from_index) or self._replaces_venv
        return plan

    def _environment_changes(self, sync: SyncPreview, lock: LockFile) -> list[PackageChange]:
        if not self._syncs_venv or self._replaces_venv:
            return sync.changes
        packages = self.environment.packages
        leaving = (
            packages.keys()
            - lock.versions.keys()
            - self._installed_by_hand()
            - {package.name for package in sync.changes}
        )
        removals = [PackageChange(name=name, old=packages[name]) for name in leaving]
        return sorted([*sync.changes, *removals], key=lambda package: package.name)

    def _environment_effects(self, sync: SyncPreview | None) -> list[str]:
        if sync and sync.action in ("create", "replace"):
            return [f"{sync.action} {sync.environment}, with Python {sync.python_version}"]
        return []

    def _incomplete_plan(self) -> Plan:
        self.expected = DependencyChanges(project=self.project.path, complete=False)
        plan = Plan(destroys=True, warnings=[f"This plan is incomplete. {self.incomplete_because}"])
        plan.effects = [f"{self.intent} in {self.project.path}, building packages as needed"]
        if self._replaces_venv:
            plan.effects = [*plan.effects, f"replace {self.environment.path}"]
        elif self._syncs_venv and self.environment.packages:
            exact = "--inexact" not in (self.sync_flags or ())
            removed = (
                self.environment.packages.keys() - self._old_lock.versions.keys() if exact else self.also_uninstall
            )
            named = f", and unless the new lock has them: {', '.join(sorted(removed))}" if removed else ""
            plan.effects = [*plan.effects, f"uninstall what the project no longer needs{named}"]
        return plan

    def _snapshot(self) -> ProjectSnapshot:
        project, environment = self.project, self.environment
        return ProjectSnapshot(
            root=project.root,
            folder=project.folder,
            lock=project.locks[0],
            files=self.before,
            packages=environment.packages if self._syncs_venv and not self._replaces_venv else None,
            had_environment=environment.state != "missing",
            sync_flags=project.manifest.sections_in_use(environment.packages),
        )

    async def _apply(self) -> None:
        project = self.project
        if self._rehearsal:
            await write_files(project.machine, self._new_files(self._rehearsal))
        else:
            commands = self._commands() if self._writes_lock else self.edits
            for command in commands:
                await project.apply(*command)
        if self.sync_flags is not None:
            await self.sync()


async def inexact_sync_flags(project: Project, *more: str) -> list[str]:
    """Flags for a sync that covers the extras and groups in use, and removes nothing."""
    if project.is_script:
        return []
    in_use = project.manifest.sections_in_use((await project.environment()).packages)
    return ["--inexact", *dict.fromkeys([*in_use, *more])]
