"""Finding what is wrong with a project, without writing to it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from opsgate import Failed, MissingProgram, Result, TimedOut, together
from opsgate_uv.environments import Environment
from opsgate_uv.inputs import canonical
from opsgate_uv.manifests import Lock
from opsgate_uv.moves import Move
from opsgate_uv.program import Conflict, NeedsBuild, Uv
from opsgate_uv.projects import Project
from opsgate_uv.rehearsal import preview_sync

Severity = Literal["warning", "critical"]

REPAIR = "uv_write env repair"
SEEDS = {"pip", "setuptools", "wheel"}
"""`python -m venv` and `uv venv --seed` put these in an environment."""
MOST_NAMED = 15


class Finding(Result):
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
    findings: list[Finding]


async def conflicts_in(project: Project, environment: Environment) -> list[str]:
    """What `uv pip check` objects to."""
    done = await project.look("pip", "check", f"--python={environment.python}", ok=(0, 1))
    lines = done.error_text.splitlines()
    return [line for line in lines if line.startswith("The package")] or (lines[-1:] if done.exit_code else [])


@dataclass
class Examination:
    project: Project
    findings: dict[str, Finding] = field(default_factory=dict)
    extraneous: list[str] = field(default_factory=list)
    """Installed, but not in the lock."""

    async def run(self) -> Diagnosis:
        project = self.project
        environment = await project.environment()
        try:
            await self._examine(environment)
        except MissingProgram as error:
            self._found("no_uv", "critical", error.message, error.hint)
        findings = sorted(self.findings.values(), key=lambda finding: (finding.severity, finding.code))
        works = environment.state == "ok" and not project.is_script
        return Diagnosis(
            project=project.path,
            overall_health=findings[0].severity if findings else "healthy",
            python=environment.python_version if works else None,
            packages=len(environment.packages) if works else None,
            findings=findings,
        )

    def _found(self, code: str, severity: Severity, evidence: str, fix: str = REPAIR) -> None:
        if fix == REPAIR and self.project.kind == "requirements":
            fix += " migrate=true"
        if fix.startswith("uv_write"):
            host = "" if self.project.machine.name == "local" else f" host={self.project.machine.name}"
            fix += f" project_path={self.project.path}{host}"
        self.findings.setdefault(code, Finding(code=code, severity=severity, evidence=evidence, fix=fix))

    async def _examine(self, environment: Environment) -> None:
        project = self.project
        if error := project.syntax_error():
            self._found("invalid_toml", "critical", error, "Correct that line.")
        elif project.kind == "none":
            evidence = f"no pyproject.toml in {project.folder} or above it, and no requirements.txt"
            self._found("no_project", "critical", evidence, "uv_write project init")
        elif project.kind == "requirements":
            evidence = f"{project.folder} has a requirements.txt but no pyproject.toml"
            self._found("requirements_only", "warning", evidence)
        elif not project.has_lock and not project.is_script:
            self._found("no_lock", "warning", f"{project.lock_path} does not exist")
        if project.is_script and not project.syntax_error():
            await self._check_sync(environment)
        elif project.kind == "none" or project.syntax_error():
            await _check_uv(project.uv)
        else:
            self._check_environment(environment)
            await together([self._check_sync(environment), self._check_conflicts(environment)])

    def _check_environment(self, environment: Environment) -> None:
        if environment.state == "missing":
            self._found("no_environment", "warning", environment.fault)
        elif environment.state == "broken":
            self._found("broken_environment", "critical", environment.fault)
        elif environment.state == "foreign":
            self._found("foreign_environment", "critical", environment.fault, "Move it away, then call env repair.")
        elif unmet := self.project.unmet_by(environment.python_version):
            self._found("wrong_python", "critical", f".venv has Python {environment.python_version}, but {unmet}")

    async def _check_conflicts(self, environment: Environment) -> None:
        if environment.state != "ok":
            return
        try:
            if conflicts := await conflicts_in(self.project, environment):
                self._found("conflicts", "critical", "\n".join(conflicts[:MOST_NAMED]))
        except Failed as error:
            code = "invalid_project" if "Failed to parse" in error.message else "broken_environment"
            self._found(code, "critical", error.message, REPAIR if code == "broken_environment" else "Correct that.")

    async def _check_sync(self, environment: Environment) -> None:
        project = self.project
        if project.kind == "requirements":
            return await _check_uv(project.uv)
        in_use = [] if project.is_script else project.manifest.sections_in_use(environment.packages)
        name, version = (project.manifest.text("project", key) for key in ("name", "version"))
        own_version = {canonical(name): [version]} if name and version else {}
        try:
            preview = await preview_sync(project, in_use, own_version)
        except NeedsBuild as error:
            return self._found("not_checked", "warning", f"the lock and the packages: {error.message}")
        except TimedOut as error:
            return self._found("not_checked", "warning", f"the lock and the packages: {error.message}", error.hint)
        except Failed as error:
            return self._explain(error)
        if project.has_lock and not preview.lock_is_current:
            self._found("stale_lock", "warning", f"{project.lock_path} no longer matches the project's requirements")
        if project.is_script or environment.state != "ok":
            return None
        if preview.action == "replace":
            evidence = f".venv has Python {environment.python_version}, and uv would use {preview.python_version}"
            return self._found("wrong_python", "critical", evidence)
        return await self._check_packages(preview.moves)

    async def _check_packages(self, moves: list[Move]) -> None:
        if needed := [move.text() for move in moves if move.new]:
            self._found("out_of_sync", "warning", f"a sync would: {_some(needed)}")
        if unasked := {move.name for move in moves if not move.new} - SEEDS:
            # Those in the lock belong to another extra, group or workspace member.
            lock = Lock(await self.project.machine.read_file(self.project.lock_path))
            self.extraneous = sorted(unasked - lock.versions.keys())
        if self.extraneous:
            evidence = f"installed but not in the lock: {_some(self.extraneous)}"
            self._found("extraneous", "warning", f"{evidence}. deps add keeps them, and a repair removes them")

    def _explain(self, error: Failed) -> None:
        said = error.message
        if isinstance(error.result, Conflict):
            self._found("unresolvable", "critical", said, error.hint)
        elif "No interpreter found" in said:
            self._found("no_python", "critical", said)
        elif "incompatible with the project's Python requirement" in said:
            self._found("wrong_pin", "critical", said, "uv_write python pin version=VERSION")
        elif re.search(r"Failed to parse:? `[^`]*\.lock`", said):
            fix = "Restore it from version control, or delete it and call project lock."
            self._found("invalid_lock", "critical", said, fix)
        elif "Failed to fetch" in said:
            self._found("not_checked", "warning", f"the lock and the packages: {said}", error.hint)
        elif "Failed to query Python" in said or "Failed to inspect Python" in said:
            self._found("broken_environment", "critical", said)
        else:
            self._found("invalid_project", "critical", said, error.hint or "Correct that.")


async def _check_uv(uv: Uv) -> None:
    await uv.look("--version")


def _some(items: list[str]) -> str:
    more = f" and {len(items) - MOST_NAMED} more" if len(items) > MOST_NAMED else ""
    return ", ".join(items[:MOST_NAMED]) + more
