"""Which of an upgrade's versions a command can have met. A lock also has those of other extras and platforms."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsgate_uv.inputs import canonical
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.package_changes import PackageChange


@dataclass(frozen=True)
class Coverage:
    """The versions that are new in a lock, each as `NAME VERSION`."""

    installed: list[str]
    absent: list[str]

    @classmethod
    def of(cls, locked: Sequence[PackageChange], packages: Mapping[str, str]) -> "Coverage":
        coverage = cls([], [])
        for package in locked:
            for version in _new_versions(package):
                is_installed = package.name in packages and version in (packages[package.name], "dynamic")
                (coverage.installed if is_installed else coverage.absent).append(f"{package.name} {version}")
        return coverage

    @property
    def is_nil(self) -> bool:
        """Whether there are new versions, and the environment has none of them."""
        return bool(self.absent) and not self.installed


async def installed_now(project: Project) -> dict[str, str]:
    """Each package's version in the environment of a project or a script."""
    if not project.is_script:
        return (await project.environment(refresh=True)).packages
    done = await project.query("pip", "list", "--format=json", f"--python={await project.python()}")
    return {canonical(row["name"]): row["version"] for row in json.loads(done.stdout)}


def _new_versions(package: PackageChange) -> list[str]:
    """From two of `LockFile.labels`. A package from another commit or URL is new even at the same version."""
    old, _, old_source = (package.old or "").partition(" from ")
    new, _, new_source = (package.new or "").partition(" from ")
    known = old.split(", ") if old_source == new_source else []
    return [version for version in new.split(", ") if version and version not in known]
