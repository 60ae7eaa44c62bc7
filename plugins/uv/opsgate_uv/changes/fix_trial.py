"""Trying the fixes for vulnerabilities on a temporary copy, to learn which ones an upgrade can reach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opsgate import Failed
from opsgate_uv.changes.bisection import largest_passing
from opsgate_uv.changes.rehearsal import resolvable_copy
from opsgate_uv.process import ResolutionConflict
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.vulnerabilities import Advisory, audit_lock


def fix_versions(advisories: Sequence[Advisory]) -> dict[str, list[str]]:
    """For each package that has any, the versions that fix one of its vulnerabilities, oldest first."""
    from packaging.version import Version

    versions: dict[str, set[str]] = {}
    for advisory in advisories:
        if advisory.fixed_in:
            versions.setdefault(advisory.dependency.name, set()).add(advisory.fixed_in)
    return {name: sorted(versions[name], key=Version) for name in sorted(versions)}


def at_least(floors: Mapping[str, str]) -> list[str]:
    """Given a floor, uv also moves whatever holds the package back, and fails rather than stop short of it."""
    return [f"{name}>={version}" for name, version in sorted(floors.items())]


@dataclass
class FixTrial:
    project: Project
    floors: dict[str, str] = field(default_factory=dict)
    """Each package's newest fix that can be locked, together with the others."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """For each package with a fix that cannot, uv's explanation."""
    remaining: list[Advisory] = field(default_factory=list)
    """What an audit finds once `floors` are locked."""

    @classmethod
    async def of(cls, project: Project, advisories: Sequence[Advisory]) -> "FixTrial":
        trial = cls(project, remaining=list(advisories))
        if fixes := fix_versions(advisories):
            async with resolvable_copy(project) as copy_root:
                await trial._find_floors(fixes, copy_root)
                if trial.floors:
                    trial.remaining = (await audit_lock(project, copy_root)).vulnerabilities
        return trial

    async def _find_floors(self, fixes: Mapping[str, list[str]], copy_root: str) -> None:
        """Each try adds to the last one that worked, and one that fails writes nothing, so one copy serves for all."""

        async def all_fixes_lock(names: list[str]) -> bool:
            return not await self._lock({name: fixes[name][-1] for name in names}, copy_root)

        names = list(fixes)
        unhindered = names if await all_fixes_lock(names) else await largest_passing(names, all_fixes_lock)
        self.floors = {name: fixes[name][-1] for name in unhindered}
        for name in (name for name in names if name not in unhindered):
            for version in fixes[name]:
                if conflict := await self._lock(self.floors | {name: version}, copy_root):
                    self.conflicts[name] = conflict
                    break
                self.floors[name] = version

    async def _lock(self, floors: Mapping[str, str], copy_root: str) -> str:
        """Returns the conflict, if there is one."""
        upgrades = [f"--upgrade-package={requirement}" for requirement in at_least(floors)]
        try:
            await self.project.query("lock", *self.project.script_flags, *upgrades, copy_root=copy_root)
        except Failed as error:
            if not isinstance(error.result, ResolutionConflict):
                raise
            return error.message.replace(copy_root, "")
        return ""
