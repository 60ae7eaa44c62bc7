"""project sync and project lock."""

from pydantic import Field, model_validator

from opsgate import Failed, Plan, flags
from opsgate_uv.changes.project_change import ProjectChange
from opsgate_uv.inputs import ExtrasAndGroupsInput, ProjectInput
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import open_project
from opsgate_uv.tool import tool


class SyncInput(ExtrasAndGroupsInput):
    upgrade: bool = False
    locked: bool = Field(False, description="Fail if the lock is stale")
    inexact: bool = Field(False, description="Keep packages that are not asked for")
    reinstall: bool = False

    @model_validator(mode="after")
    def _not_upgrade_and_locked(self) -> "SyncInput":
        if self.upgrade and self.locked:
            raise ValueError("upgrade changes the lock and locked forbids that; give one of them")
        return self


@tool.change("project", "sync")
async def sync(uv: Uv, params: SyncInput) -> Plan:
    """Make the environment match the project, locking first if need be.

    As `uv sync` does, it uninstalls what the chosen extras and groups do not need, unless `inexact` is set. The plan
    names each package. Replacing the environment, or installing from a URL or a path, is a destroy.
    """
    project = await open_project(uv, params.project_path)
    if params.locked and not project.has_lock:
        raise Failed(f"{project.lock_path} does not exist.", "project lock makes it.")
    switches = flags(locked=params.locked, inexact=params.inexact, reinstall=params.reinstall)
    return await ProjectChange(
        project,
        "upgrade every package and sync" if params.upgrade else "lock and sync",
        lock_flags=flags(upgrade=params.upgrade),
        sync_flags=[*params.flags(), *switches],
        frozen=params.locked,
    ).plan()


@tool.change("project", "lock")
async def lock(uv: Uv, params: ProjectInput) -> Plan:
    """Bring the lock file up to date, keeping the versions that still fit. The environment stays as it is."""
    return await ProjectChange(await open_project(uv, params.project_path), "lock", locks_script=True).plan()
