"""The packages that a change would move or has moved, and how the two differ."""

from pydantic import Field

from opsgate import Result
from opsgate_uv.project.package_changes import PackageChange, describe_changes, unplanned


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

    def differences(self, planned: "DependencyChanges", *, may_hold_back: bool = False) -> list[str]:
        """How this outcome differs from the plan. With `may_hold_back`, doing less than planned is as planned."""
        if not planned.complete:
            return []
        # Only a build tells a dynamic version, and a reinstall may build the project anew.
        open_ended = {package.name for package in planned.installed if package.new in (package.old, "dynamic")}

        def lines(changes: DependencyChanges) -> list[str]:
            installed = [package for package in changes.installed if package.name not in open_ended]
            return describe_changes(changes.locked, installed)

        expected, happened = lines(planned), lines(self)
        return unplanned([line for line in expected if line in happened] if may_hold_back else expected, happened)
