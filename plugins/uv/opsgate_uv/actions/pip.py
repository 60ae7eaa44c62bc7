"""The pip interface: a .venv on its own, with or without a project."""

import json
import posixpath
from collections.abc import Sequence

from pydantic import Field, model_validator

from opsgate import NotFound, Offset, Page, Plan, Result, Word, suggest
from opsgate_uv.actions.listing import Listing, ProjectText
from opsgate_uv.changes import Changed
from opsgate_uv.diagnosis import conflicts_in
from opsgate_uv.environments import Environment
from opsgate_uv.inputs import Name, Names, ProjectInput, PythonVersion, Requirements
from opsgate_uv.moves import Move, describe, moves_between, reported_moves
from opsgate_uv.program import NeedsBuild, Uv
from opsgate_uv.projects import Project, exists, locate
from opsgate_uv.rehearsal import refuse_if_builds_escape, stand_in
from opsgate_uv.requirements import NOT_FROM_AN_INDEX, any_direct, confined, read_requirements
from opsgate_uv.snapshots import digest
from opsgate_uv.tool import tool


async def _open(uv: Uv, params: ProjectInput) -> tuple[Project, Environment]:
    project = await locate(uv, params.project_path)
    return project, await project.working_environment()


def _require_installed(environment: Environment, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in environment.packages]:
        message = f"{', '.join(missing)} is not installed in {environment.path}."
        raise NotFound(message, suggest(missing[0], environment.packages))


class Installed(Result):
    name: str
    version: str

    def text(self) -> str:
        return f"{self.name} {self.version}"


class InstalledPackages(Page[Installed]):
    project: str


@tool.read("pip", "list")
async def list_installed(uv: Uv, params: Listing) -> InstalledPackages:
    """Every package in .venv."""
    project, environment = await _open(uv, params)
    rows = [Installed(name=name, version=version) for name, version in environment.packages.items()]
    return InstalledPackages(project=project.root, items=rows)


class Show(ProjectInput):
    package_name: Name


class Shown(Result):
    project: str
    name: str
    version: str
    location: str
    editable_location: str | None
    requires: list[str]
    required_by: list[str]


@tool.read("pip", "show")
async def show(uv: Uv, params: Show) -> Shown:
    """An installed package's version and location, what it requires and what requires it."""
    project, environment = await _open(uv, params)
    _require_installed(environment, [params.package_name])
    done = await project.look("pip", "show", f"--python={environment.python}", "--", params.package_name)
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in done.text.splitlines())}
    return Shown(
        project=project.root,
        name=fields["Name"],
        version=fields["Version"],
        location=fields["Location"],
        editable_location=fields.get("Editable project location"),
        requires=fields.get("Requires", "").replace(",", " ").split(),
        required_by=fields.get("Required-by", "").replace(",", " ").split(),
    )


class Checked(Result):
    project: str
    compatible: bool
    conflicts: list[str]


@tool.read("pip", "check")
async def check(uv: Uv, params: ProjectInput) -> Checked:
    """Whether the installed packages have the dependencies that they require."""
    project, environment = await _open(uv, params)
    conflicts = await conflicts_in(project, environment)
    return Checked(project=project.root, compatible=not conflicts, conflicts=conflicts)


class Compile(ProjectInput, Offset):
    file: Word | None = Field(None, description="A requirements file")
    python_version: PythonVersion | None = None
    upgrade: bool = False
    universal: bool = Field(False, description="For every platform")


@tool.read("pip", "compile")
async def compile_requirements(uv: Uv, params: Compile) -> ProjectText:
    """Resolve `file` to exact versions and return them, writing nothing.

    The default is requirements.in, else pyproject.toml, else requirements.txt. Versions in the .txt file beside a .in
    file are kept, unless `upgrade` is set.
    """
    project, machine = await locate(uv, params.project_path), uv.machine
    name = params.file or "requirements.in"
    if not params.file and not await exists(machine, posixpath.join(project.folder, name)):
        name = "pyproject.toml" if project.kind == "project" else "requirements.txt"
    source = (await read_requirements(machine, project.folder, name)).path
    pins = await machine.read_file(await machine.confine(f"{source[:-3]}.txt")) if source.endswith(".in") else None
    environment = await project.environment()
    python = environment.python if environment.state == "ok" else (await project.system_python())[0]
    flags = [f"--python={python}", *(f"--{flag}" for flag in ("upgrade", "universal") if getattr(params, flag))]
    flags += [f"--python-version={params.python_version}"] if params.python_version else []
    # uv takes its preferences from the output file, and the project's settings could name one of their own.
    output = posixpath.join(project.folder, "opsgate-compiled.txt")
    async with stand_in(project, {output: pins}) as under:
        relative = posixpath.relpath(source, project.folder)
        done = await project.look(
            "pip", "compile", "--no-header", f"--output-file={under}{output}", *flags, "--", relative
        )
    return ProjectText(project=project.folder, content=done.text)


class Install(ProjectInput):
    package: Requirements = Field(default_factory=list)
    file: Word | None = Field(None, description="A requirements file")
    upgrade: bool = False
    editable: bool = False

    @model_validator(mode="after")
    def _names_something(self) -> "Install":
        if not self.package and not self.file:
            raise ValueError("give package or file")
        return self


@tool.change("pip", "install")
async def install(uv: Uv, params: Install) -> Plan:
    """Install `package`, or the requirements in `file`, into .venv without recording them in a project.

    A URL or a path makes it a destroy.
    """
    project, environment = await _open(uv, params)
    packages = await confined(uv.machine, project.folder, params.package)
    file = await read_requirements(uv.machine, project.folder, params.file) if params.file else None
    words = ["pip", "install", f"--python={environment.python}", *["--upgrade"] * params.upgrade]
    words += [f"--requirements={file.path}"] if file else []
    targets = [f"--editable={package}" for package in packages] if params.editable else ["--", *packages]
    try:
        if any_direct(packages) or (file and file.is_direct):
            raise NeedsBuild(NOT_FROM_AN_INDEX)
        refuse_if_builds_escape(project)
        report = json.loads((await project.look(*words, "--dry-run", "--output-format=json", *targets)).stdout)
        plan = _plan(project, environment, reported_moves(report, {}), [*words, *targets])
    except NeedsBuild as unknown:
        plan = _plan(project, environment, None, [*words, *targets])
        what = ", ".join([*packages, *([f"the requirements in {file.path}"] if file else [])])
        plan.effects = [f"install {what} into {environment.path}, building packages as needed"]
        plan.destroys, plan.warnings = True, [f"This plan is incomplete. {unknown.message}"]
    plan.basis = [*plan.effects, environment.path, *digest(file.files if file else {})]
    if project.kind == "project" and plan.effects:
        uv.context.note("pyproject.toml does not record this, so project sync would take it back. deps add lasts.")
    return plan


class Uninstall(ProjectInput):
    package: Names = Field(min_length=1)


@tool.change("pip", "uninstall")
async def uninstall(uv: Uv, params: Uninstall) -> Plan:
    """Uninstall packages from .venv. What they needed stays, and so does the project's definition."""
    project, environment = await _open(uv, params)
    _require_installed(environment, params.package)
    moves = [Move(name=name, old=environment.packages[name]) for name in sorted(set(params.package))]
    return _plan(
        project, environment, moves, ["pip", "uninstall", f"--python={environment.python}", "--", *params.package]
    )


def _plan(project: Project, before: Environment, moves: list[Move] | None, words: Sequence[str]) -> Plan:
    async def apply() -> Changed:
        await project.do(*words)
        actual = moves_between(before.packages, (await project.environment(again=True)).packages)
        return Changed(project=project.root, installed=actual, as_planned=actual == moves)

    expected = Changed(project=project.root, installed=moves or [], complete=moves is not None)
    return Plan(describe([], moves or []), apply, locks=project.locks, result=expected)
