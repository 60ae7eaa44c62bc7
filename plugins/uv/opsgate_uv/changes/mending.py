"""Reinstalling packages that have lost files. A sync leaves them alone, since their .dist-info is there."""

from dataclasses import dataclass, field

from opsgate import Plan
from opsgate_uv.changes.record import ChangeRecord
from opsgate_uv.changes.reinstalling import Reinstaller, is_locked, obstacles
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.installs import Installs
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.package_changes import PackageChange, describe_changes


@dataclass
class Mending:
    project: Project
    installs: Installs = field(default_factory=dict)

    @property
    def changes(self) -> list[PackageChange]:
        return [PackageChange(name=name, old=old.version, new=old.version) for name, old in self.installs.items()]

    async def add_to(self, plan: Plan, damaged: Installs, lock: LockFile) -> None:
        reasons = await obstacles(self.project.machine, damaged, lock)
        self.installs = {name: install for name, install in damaged.items() if name not in reasons}
        plan.effects = [*plan.effects, *describe_changes([], self.changes)]
        plan.warnings = [*plan.warnings, *(f"{name} cannot be reinstalled: {why}." for name, why in reasons.items())]
        for name, install in self.installs.items():
            if install.url and not (name in lock.members and is_locked(name, install, lock)):
                plan.warnings = [*plan.warnings, f"{name} comes from {install.url}, not from an index."]
                plan.destroys = True

    async def apply(self, record: ChangeRecord) -> None:
        """After the sync, which with an incomplete plan may have moved or removed some of them."""
        project = self.project
        self.installs = {name: old for name, old in self.installs.items() if record.installed.get(name) == old}
        lock = LockFile(record.left[project.lock_path])
        reinstaller = Reinstaller(project.uv, project.root, project.folder, lock, record.sync_flags, mending=True)
        await reinstaller.install(self.installs)
