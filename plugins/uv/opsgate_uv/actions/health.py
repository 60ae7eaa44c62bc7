"""Diagnosing, repairing and creating a project's environment."""

import posixpath
import re
from contextlib import nullcontext
from typing import Literal

from pydantic import Field

from opsgate import Failed, MissingProgram, Plan, Result
from opsgate_uv.changes import Change, Changed, gentle_sync
from opsgate_uv.diagnosis import Diagnosis, Examination, Finding
from opsgate_uv.environments import set_aside
from opsgate_uv.inputs import ProjectInput, PythonVersion
from opsgate_uv.program import Uv
from opsgate_uv.projects import Project, locate, open_project
from opsgate_uv.requirements import NOT_FROM_AN_INDEX, read_requirements
from opsgate_uv.tool import tool

_NEEDS_A_DECISION = (
    *("no_uv", "no_project", "invalid_toml", "invalid_project", "invalid_lock"),
    *("foreign_environment", "unresolvable", "wrong_pin"),
)


@tool.read("env", "diagnose")
async def diagnose(uv: Uv, params: ProjectInput) -> Diagnosis:
    """Find what is wrong with a project, with the evidence and the call that fixes each fault.

    It checks uv, pyproject.toml, the environment, its Python, the lock and the installed packages, and writes
    nothing. `overall_health` is healthy, warning or critical.
    """
    return await Examination(await locate(uv, params.project_path)).run()


class Repair(ProjectInput):
    migrate: bool = Field(False, description="Make pyproject.toml from requirements.txt")
    auto_fix: bool = Field(True, description="False only lists the steps")


class Repaired(Changed):
    overall_health: Literal["healthy", "warning", "critical"]
    findings: list[Finding]
    """Those that there are now: before the repair in a plan, and after it once it is done."""
    skipped: list[str] = Field(default_factory=list)

    def text(self) -> str:
        lines = [super().text(), f"overall_health: {self.overall_health}", *(found.text() for found in self.findings)]
        return "\n".join([*lines, *(f"skipped: {step}" for step in self.skipped)])


def _report(changed: Changed, diagnosis: Diagnosis) -> Repaired:
    return Repaired(**dict(changed), overall_health=diagnosis.overall_health, findings=diagnosis.findings)


@tool.change("env", "repair")
async def repair(uv: Uv, params: Repair) -> Plan:
    """Fix what env diagnose finds, in the fewest steps, and diagnose again.

    It installs a missing Python, makes or replaces the environment, updates the lock without upgrading, and syncs.
    Extras and groups in use stay. Replacing an environment is a destroy. A fault that needs a decision, such as
    requirements that conflict, fails the call with the diagnosis.
    """
    project = await locate(uv, params.project_path)
    examination = Examination(project)
    diagnosis, found = await examination.run(), examination.findings
    as_it_is = _report(Changed(project=project.path), diagnosis)
    blocking = [found[code] for code in _NEEDS_A_DECISION if code in found]
    if project.kind == "requirements" and not params.migrate:
        blocking += [finding for code, finding in found.items() if code != "requirements_only"]
        if not blocking:
            return Plan(result=as_it_is)
    if not found or (blocking and not params.auto_fix):
        return Plan(result=as_it_is)
    if blocking:
        error = MissingProgram if "no_uv" in found else Failed
        raise error(f"A repair cannot fix {blocking[0].code} by itself.", blocking[0].fix, result=diagnosis)
    if "broken_environment" in found:
        await project.give_up_environment(found["broken_environment"].evidence)

    change = await _migration(project) if project.kind == "requirements" else Change(project, "lock and sync")
    change.sync_flags, change.also_uninstall = await gentle_sync(project), examination.extraneous

    async def diagnose_again() -> Repaired:
        return _report(await change.outcome(), await Examination(await locate(uv, project.path)).run())

    if "no_python" in found:
        change.unknowable = "What the sync installs depends on a Python that is not there yet."
    plan = await change.plan(diagnose_again)
    if "no_python" in found:
        _install_python_first(project, plan)
    if not params.auto_fix:
        return Plan(result=as_it_is.model_copy(update={"skipped": list(plan.effects)}))
    if not plan.effects:
        hint = "The project's own requirements or overrides may be at fault. project sync reinstall=true starts afresh."
        raise Failed(
            "The environment already matches the lock, so a repair would change nothing.", hint, result=diagnosis
        )
    plan.result = _report(change.expected, diagnosis)
    return plan


async def _migration(project: Project) -> Change:
    requirements = await read_requirements(project.machine, project.folder, "requirements.txt")
    environment = await project.environment()
    name = re.sub(r"[^a-z0-9]+", "-", posixpath.basename(project.folder).lower()).strip("-") or "project"
    minor = ".".join(environment.python_version.split(".")[:2]) if environment.state == "ok" else ""
    python = [f"--python={minor}"] if re.fullmatch(r"\d+\.\d+", minor) else []
    return Change(
        project,
        "make pyproject.toml from requirements.txt, lock and sync",
        edits=[
            ["init", "--bare", "--no-workspace", f"--name={name}", *python],
            ["add", "--no-sync", "--requirements=requirements.txt"],
        ],
        unknowable=NOT_FROM_AN_INDEX if requirements.is_direct else "",
    )


def _install_python_first(project: Project, plan: Plan) -> None:
    request, sync = project.pin or project.manifest.text("project", "requires-python") or "3", plan.apply

    async def apply() -> Result | None:
        await project.uv.install_python(request)
        return await sync() if sync else None

    plan.effects, plan.apply = [f"download and install Python {request}", *plan.effects], apply


class Create(ProjectInput):
    python_version: PythonVersion | None = None
    clear: bool = Field(False, description="Replace one that works")


class Created(Result):
    project: str
    environment: str
    python: str


@tool.change("env", "create")
async def create(uv: Uv, params: Create) -> Plan:
    """Make an empty .venv, in a project or in any folder.

    Replacing one, because it is broken, has another Python or `clear` is set, is a destroy.
    """
    project = await locate(uv, params.project_path)
    if project.kind in ("project", "script"):
        project = await open_project(uv, project.path, scripts=False)
    old = await project.environment()
    if old.state == "foreign":
        raise Failed(f"{old.fault}.", "Move it away, then repeat the call.")
    suits = not params.python_version or f"{old.python_version}.".startswith(f"{params.python_version}.")
    if old.state == "ok" and suits and not params.clear:
        return Plan(result=Created(project=project.root, environment=old.path, python=old.python_version))
    python, version = await project.system_python(params.python_version)
    replaces = old.state != "missing"
    lost = [f"remove {name} {held} (environment)" for name, held in old.packages.items()]

    async def apply() -> None:
        async with set_aside(uv.machine, old) if replaces else nullcontext():
            await uv.do("venv", f"--python={python}", "--", old.path, cwd=project.root)

    return Plan(
        [f"{'replace' if replaces else 'create'} {old.path}, with Python {version}", *lost],
        apply,
        destroys=replaces,
        locks=project.locks,
        result=Created(project=project.root, environment=old.path, python=version),
    )
