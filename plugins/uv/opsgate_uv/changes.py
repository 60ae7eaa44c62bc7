"""The one way that a project's dependencies change: rehearse, show, write what was shown, sync, or go back."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from pydantic import Field

from opsgate import Failed, Plan, Result
from opsgate_uv.environments import Environment, set_aside
from opsgate_uv.manifests import Lock
from opsgate_uv.moves import Move, describe, moves_between
from opsgate_uv.program import NeedsBuild
from opsgate_uv.projects import Project
from opsgate_uv.rehearsal import Rehearsal, SyncPreview, preview_sync, rehearse
from opsgate_uv.snapshots import Files, Snapshot, digest, file_diff, file_effects, read_files, uninstall, write_files


class Changed(Result):
    project: str
    locked: list[Move] = Field(default_factory=list)
    installed: list[Move] = Field(default_factory=list)
    complete: bool = True
    """False for a plan whose packages could not be worked out."""
    as_planned: bool = Field(True, exclude=True)

    def text(self) -> str:
        lines = [] if self.as_planned else [f"- {line}" for line in describe(self.locked, self.installed)]
        return "\n".join([f"project: {self.project}", *(["what changed:", *lines] if lines else [])])


@dataclass
class Change:
    project: Project
    intent: str
    """What is asked for, in a few words."""
    edits: Sequence[Sequence[str]] = ()
    """uv commands that edit the manifest and leave the environment alone."""
    lock_flags: Sequence[str] = ()
    sync_flags: Sequence[str] | None = None
    """None leaves the environment alone."""
    also_uninstall: Sequence[str] = ()
    unknowable: str = ""
    """Why this must not be rehearsed."""
    locks_script: bool = False
    """Gives a script a lock file if it has none."""
    frozen: bool = False
    """The files must stay as they are."""

    before: Files = field(init=False)
    environment: Environment = field(init=False)
    expected: Changed = field(init=False)
    _rehearsal: Rehearsal | None = field(init=False, default=None)

    async def plan(self, then: Callable[[], Awaitable[Changed]] | None = None) -> Plan:
        """`then` runs once the change is made and gives the answer. If it raises, the change is taken back."""
        project = self.project
        self.before = await read_files(project.machine, project.definition)
        self.environment = await project.environment()
        if self._syncs_venv and self.environment.state == "foreign":
            raise Failed(f"{self.environment.fault}.", "Move it away, then repeat the call.")
        if not self.unknowable:
            try:
                self._rehearsal = await self._rehearse()
            except NeedsBuild as error:
                self.unknowable = error.message
        plan = self._exact_plan(self._rehearsal) if self._rehearsal else self._incomplete_plan()
        snapshot = self._snapshot()

        async def apply() -> Changed:
            if await read_files(project.machine, project.definition) != self.before:
                raise Failed(f"{project.path} was edited while the change was planned.", "Repeat the call.")
            replacing = set_aside(project.machine, self.environment) if self._replaces else nullcontext()
            async with snapshot.guard(project.machine), replacing:
                await self._apply()
                return await (then or self.outcome)()

        plan.apply, plan.undo, plan.locks, plan.result = apply, snapshot, project.locks, self.expected
        if self._replaces:
            if self._rehearsal and self._new_files(self._rehearsal) == self.before:
                plan.undo = None
            else:
                plan.warnings = [*plan.warnings, "An undo puts back the files, but not the old environment."]
        plan.basis = [*digest(self.before), *plan.effects, plan.diff or ""]
        return plan

    async def sync(self) -> None:
        """Bring the environment in line with the files as they are now. What was installed by hand stays."""
        project = self.project
        await project.do("sync", *project.target, *self.sync_flags or ())
        if self._syncs_venv:
            lock = Lock(await project.machine.read_file(project.lock_path))
            installed = (await project.environment(again=True)).packages
            await uninstall(project.uv, project.root, installed.keys() - lock.versions.keys() - self._by_hand())

    async def outcome(self) -> Changed:
        """What has changed since the plan was made."""
        project = self.project
        lock = Lock(await project.machine.read_file(project.lock_path))
        locked = self._lock_moves(lock) if self._keeps_lock else self.expected.locked
        installed = self.expected.installed
        if self._syncs_venv:
            now = (await project.environment(again=True)).packages
            installed = moves_between({} if self._replaces else self.environment.packages, now)
            if behind := [move.name for move in locked if move.old and now.get(move.name) == move.old]:
                project.uv.context.note(
                    f"Still at the old version in .venv: {', '.join(behind)}. project sync with the extra, group or "
                    "workspace member that needs them installs the new one."
                )
        planned = [move for move in self.expected.installed if move.old != move.new]
        as_planned = self.expected.complete and (locked, installed) == (self.expected.locked, planned)
        return Changed(project=project.path, locked=locked, installed=installed, as_planned=as_planned)

    @property
    def _syncs_venv(self) -> bool:
        return self.sync_flags is not None and not self.project.is_script

    @property
    def _keeps_lock(self) -> bool:
        return not self.project.is_script or self.project.has_lock or self.locks_script

    @property
    def _replaces(self) -> bool:
        environment = self.environment
        if not self._syncs_venv or environment.state == "missing":
            return False
        if self._rehearsal and self._rehearsal.sync:
            return self._rehearsal.sync.action == "replace"
        return environment.state == "broken" or bool(self.project.unmet_by(environment.python_version))

    @property
    def _old_lock(self) -> Lock:
        return Lock(self.before[self.project.lock_path])

    def _by_hand(self) -> set[str]:
        return self.environment.packages.keys() - self._old_lock.versions.keys() - set(self.also_uninstall)

    def _lock_moves(self, lock: Lock) -> list[Move]:
        moves = moves_between(self._old_lock.labels(), lock.labels())
        return [move for move in moves if move.old or move.name not in lock.members]

    def _commands(self) -> list[Sequence[str]]:
        return [] if self.frozen else [*self.edits, ["lock", *self.project.target, *self.lock_flags]]

    async def _rehearse(self) -> Rehearsal:
        project, flags = self.project, self.sync_flags
        in_place = None
        if flags is not None and not self.edits and not self.lock_flags and (project.has_lock or project.is_script):
            in_place = await preview_sync(project, flags, self._old_lock.versions)
            if in_place.lock_is_current and project.has_lock:
                return Rehearsal(self.before, in_place)
            if self.frozen:
                raise Failed(f"{project.lock_path} is stale.", "project lock updates it.")
        # A script's environment is found by the script's path, so its stand-in has none.
        rehearsal = await rehearse(project, self.before, self._commands(), flags if self._syncs_venv else None)
        if rehearsal.sync:
            # Packages installed from a folder look moved only because the stand-in is elsewhere.
            lock = Lock(rehearsal.files[project.lock_path])
            local = lock.members | {name for name, where in lock.sources.items() if "://" not in where}
            rehearsal.sync.moves[:] = [m for m in rehearsal.sync.moves if m.old != m.new or m.name not in local]
        return Rehearsal(rehearsal.files, rehearsal.sync or in_place)

    def _new_files(self, rehearsal: Rehearsal) -> Files:
        return rehearsal.files if self._keeps_lock else {**rehearsal.files, self.project.lock_path: None}

    def _exact_plan(self, rehearsal: Rehearsal) -> Plan:
        files, lock = self._new_files(rehearsal), Lock(rehearsal.files[self.project.lock_path])
        locked = self._lock_moves(lock) if self._keeps_lock else []
        installed = self._environment_moves(rehearsal.sync, lock) if rehearsal.sync else []
        self.expected = Changed(project=self.project.path, locked=locked, installed=installed)
        plan = Plan(diff=file_diff(self.before, files))
        plan.effects = [
            *file_effects(self.before, files),
            *self._environment_effects(rehearsal.sync),
            *describe(locked, installed),
        ]
        arriving = {move.name for move in (*locked, *installed) if move.new and self.sync_flags is not None}
        foreign = sorted(arriving & lock.sources.keys())
        plan.warnings = [f"{name} comes from {lock.sources[name]}, not from an index." for name in foreign]
        if self._replaces and (lost := sorted(self.environment.packages.keys() - {move.name for move in installed})):
            plan.warnings = [*plan.warnings, f"The new environment will not have {', '.join(lost)}."]
        plan.destroys = bool(foreign) or self._replaces
        return plan

    def _environment_moves(self, sync: SyncPreview, lock: Lock) -> list[Move]:
        if not self._syncs_venv or self._replaces:
            return sync.moves
        packages = self.environment.packages
        leaving = packages.keys() - lock.versions.keys() - self._by_hand() - {move.name for move in sync.moves}
        return sorted([*sync.moves, *(Move(name=name, old=packages[name]) for name in leaving)], key=lambda m: m.name)

    def _environment_effects(self, sync: SyncPreview | None) -> list[str]:
        if sync and sync.action in ("create", "replace"):
            return [f"{sync.action} {sync.environment}, with Python {sync.python_version}"]
        return []

    def _incomplete_plan(self) -> Plan:
        self.expected = Changed(project=self.project.path, complete=False)
        plan = Plan(destroys=True, warnings=[f"This plan is incomplete. {self.unknowable}"])
        plan.effects = [f"{self.intent} in {self.project.path}, building packages as needed"]
        if self._replaces:
            plan.effects = [*plan.effects, f"replace {self.environment.path}"]
        elif self._syncs_venv and self.environment.packages:
            exact = "--inexact" not in (self.sync_flags or ())
            going = self.environment.packages.keys() - self._old_lock.versions.keys() if exact else self.also_uninstall
            named = f", and unless the new lock has them: {', '.join(sorted(going))}" if going else ""
            plan.effects = [*plan.effects, f"uninstall what the project no longer needs{named}"]
        return plan

    def _snapshot(self) -> Snapshot:
        project, environment = self.project, self.environment
        return Snapshot(
            root=project.root,
            folder=project.folder,
            lock=project.locks[0],
            files=self.before,
            packages=environment.packages if self._syncs_venv and not self._replaces else None,
            had_environment=environment.state != "missing",
            sync_flags=project.manifest.sections_in_use(environment.packages),
        )

    async def _apply(self) -> None:
        project = self.project
        if self._rehearsal:
            await write_files(project.machine, self._new_files(self._rehearsal))
        else:
            for command in self._commands() if self._keeps_lock else self.edits:
                await project.do(*command)
        if self.sync_flags is not None:
            await self.sync()


async def gentle_sync(project: Project, *more: str) -> list[str]:
    """Flags for a sync that covers the extras and groups in use, and removes nothing."""
    if project.is_script:
        return []
    in_use = project.manifest.sections_in_use((await project.environment()).packages)
    return ["--inexact", *dict.fromkeys([*in_use, *more])]
