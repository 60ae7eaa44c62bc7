"""Finding what is wrong with a project, without writing to it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from opsgate import Failed, MissingProgram, Result, TimedOut, together
from opsgate_uv.changes.rehearsal import preview_sync
from opsgate_uv.inputs import canonical
from opsgate_uv.process import NeedsBuild, ResolutionConflict, Uv
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.missing_files import find_missing_files
from opsgate_uv.project.package_changes import PackageChange
from opsgate_uv.project.venv import Environment

Severity = Literal["warning", "critical"]

REPAIR = "uv_write env repair"
SEED_PACKAGES = {"pip", "setuptools", "wheel"}
"""`python -m venv` and `uv venv --seed` put these in an environment."""
MOST_NAMED = 15


class EnvFinding(Result):
    code: str
    severity: Severity
    evidence: str
    fix: str

    def text(self) -> str:
        evidence = self.evidence.replace("\n", "\n  ")
        return f"- {self.severity} {self.code}: {evidence}\n  fix: {self.fix}"


class Diagnosis(Result):
    project: str
    overall_health: Literal["healthy", "warning", "critical"]
    python: str | None = None
    packages: int | None = None
    findings: list[EnvFinding]


async def conflicts_in(project: Project, environment: Environment) -> list[str]:
    """The incompatibilities that `uv pip check` reports."""
    done = await project.query("pip", "check", f"--python={environment.python}", ok=(0, 1))
    lines = done.error_text.splitlines()
    conflicts = [line for line in lines if line.startswith("The package")]
    if done.exit_code and not conflicts:
        return lines[-1:]
    return conflicts


@dataclass
class Examination:
    """Runs every check on one project, and collects the findings by their codes."""

    project: Project
    findings: dict[str, EnvFinding] = field(default_factory=dict)
    extraneous: list[str] = field(default_factory=list)
    """Installed, but not in the lock."""
    damaged: list[str] = field(default_factory=list)
    """Installed, but without some of their files."""

    async def run(self) -> Diagnosis:
        project = self.project
        environment = await project.environment()
        try:
            await self._examine(environment)
        except MissingProgram as error:
            self._report("no_uv", "critical", error.message, error.hint)
        findings = sorted(self.findings.values(), key=lambda finding: (finding.severity, finding.code))
        works = environment.state == "ok" and not project.is_script
        return Diagnosis(
            project=project.path,
            overall_health=findings[0].severity if findings else "healthy",
            python=environment.python_version if works else None,
            packages=len(environment.packages) if works else None,
            findings=findings,
        )

    def _report(self, code: str, severity: Severity, evidence: str, fix: str = REPAIR) -> None:
        if fix == REPAIR and self.project.kind == "requirements":
            fix += " migrate=true"
        if fix.startswith("uv_write"):
            host = "" if self.project.machine.name == "local" else f" host={self.project.machine.name}"
            fix += f" project_path={self.project.path}{host}"
        self.findings.setdefault(code, EnvFinding(code=code, severity=severity, evidence=evidence, fix=fix))

    async def _examine(self, environment: Environment) -> None:
        project = self.project
        if error := project.syntax_error():
            self._report("invalid_toml", "critical", error, "Correct that line.")
        elif project.kind == "none":
            evidence = f"no pyproject.toml in {project.folder} or above it, and no requirements.txt"
            self._report("no_project", "critical", evidence, "uv_write project init")
        elif project.kind == "requirements":
            evidence = f"{project.folder} has a requirements.txt but no pyproject.toml"
            self._report("requirements_only", "warning", evidence)
        elif not project.has_lock and not project.is_script:
            self._report("no_lock", "warning", f"{project.lock_path} does not exist")
        if project.is_script and not project.syntax_error():
            await self._check_sync(environment)
        elif project.kind == "none" or project.syntax_error():
            await _check_uv(project.uv)
        else:
            self._check_environment(environment)
            checks = (self._check_sync, self._check_conflicts, self._check_files)
            await together(check(environment) for check in checks)

    def _check_environment(self, environment: Environment) -> None:
        if environment.state == "missing":
            self._report("no_environment", "warning", environment.fault)
        elif environment.state == "broken":
            self._report("broken_environment", "critical", environment.fault)
        elif environment.state == "foreign":
            self._report("foreign_environment", "critical", environment.fault, "Move it away, then call env repair.")
        elif unmet := self.project.unmet_python_requirement(environment.python_version):
            self._report("wrong_python", "critical", f".venv has Python {environment.python_version}, but {unmet}")

    async def _check_conflicts(self, environment: Environment) -> None:
        if environment.state != "ok":
            return
        try:
            if conflicts := await conflicts_in(self.project, environment):
                self._report("conflicts", "critical", "\n".join(conflicts[:MOST_NAMED]))
        except Failed as error:
            if "Failed to parse" in error.message:
                self._report("invalid_project", "critical", error.message, "Correct that.")
            else:
                self._report("broken_environment", "critical", error.message)

    async def _check_files(self, environment: Environment) -> None:
        if environment.state != "ok":
            return
        missing = await find_missing_files(self.project.machine, environment.path)
        self.damaged = sorted(missing.keys() & environment.installs.keys())
        if self.damaged:
            evidence = _first_few([f"{name} lacks {missing[name]}" for name in self.damaged])
            self._report("missing_files", "critical", evidence)

    async def _check_sync(self, environment: Environment) -> None:
        project = self.project
        if project.kind == "requirements":
            return await _check_uv(project.uv)
        in_use = [] if project.is_script else project.manifest.sections_in_use(environment.packages)
        name = project.manifest.text("project", "name")
        version = project.manifest.text("project", "version")
        own_version = {canonical(name): [version]} if name and version else {}
        try:
            preview = await preview_sync(project, in_use, own_version)
        except NeedsBuild as error:
            return self._report("not_checked", "warning", f"the lock and the packages: {error.message}")
        except TimedOut as error:
            return self._report("not_checked", "warning", f"the lock and the packages: {error.message}", error.hint)
        except Failed as error:
            return self._report_sync_failure(error)
        if project.has_lock and not preview.lock_is_current:
            self._report("stale_lock", "warning", f"{project.lock_path} no longer matches the project's requirements")
        if project.is_script or environment.state != "ok":
            return None
        if preview.action == "replace":
            evidence = f".venv has Python {environment.python_version}, and uv would use {preview.python_version}"
            return self._report("wrong_python", "critical", evidence)
        return await self._check_packages(preview.changes)

    async def _check_packages(self, changes: list[PackageChange]) -> None:
        if needed := [package.text() for package in changes if package.new]:
            self._report("out_of_sync", "warning", f"a sync would: {_first_few(needed)}")
        if unneeded := {package.name for package in changes if not package.new} - SEED_PACKAGES:
            # Those in the lock belong to another extra, group or workspace member.
            lock = LockFile(await self.project.machine.read_file(self.project.lock_path))
            self.extraneous = sorted(unneeded - lock.versions.keys())
        if self.extraneous:
            evidence = f"installed but not in the lock: {_first_few(self.extraneous)}"
            self._report("extraneous", "warning", f"{evidence}. deps add keeps them, and a repair removes them")

    def _report_sync_failure(self, error: Failed) -> None:
        message = error.message
        if isinstance(error.result, ResolutionConflict):
            self._report("unresolvable", "critical", message, error.hint)
        elif "No interpreter found" in message:
            self._report("no_python", "critical", message)
        elif "incompatible with the project's Python requirement" in message:
            self._report("wrong_pin", "critical", message, "uv_write python pin version=VERSION")
        elif re.search(r"Failed to parse:? `[^`]*\.lock`", message):
            fix = "Restore it from version control, or delete it and call project lock."
            self._report("invalid_lock", "critical", message, fix)
        elif "Failed to fetch" in message:
            self._report("not_checked", "warning", f"the lock and the packages: {message}", error.hint)
        elif "Failed to query Python" in message or "Failed to inspect Python" in message:
            self._report("broken_environment", "critical", message)
        else:
            self._report("invalid_project", "critical", message, error.hint or "Correct that.")


async def _check_uv(uv: Uv) -> None:
    """Raises `MissingProgram` if the host has no uv."""
    await uv.query("--version")


def _first_few(items: list[str]) -> str:
    """The first few items joined by commas, and how many more there are."""
    more = f" and {len(items) - MOST_NAMED} more" if len(items) > MOST_NAMED else ""
    return ", ".join(items[:MOST_NAMED]) + more
