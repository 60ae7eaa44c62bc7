"""What a project depends on, and why."""

import json
from collections.abc import Sequence

from pydantic import Field

from opsgate import NotFound, Offset, Page, Result, TextPage, suggest
from opsgate_uv.inputs import Names, ProjectInput, canonical
from opsgate_uv.manifests import Lock
from opsgate_uv.program import Uv
from opsgate_uv.projects import Project, locate, open_project
from opsgate_uv.rehearsal import from_lock
from opsgate_uv.tool import tool


class Listing(ProjectInput, Offset):
    limit: int = Field(200, ge=1, le=1000, description="Most rows to return")


class Package(Result):
    name: str
    version: str | None
    """Null if it is declared but not installed."""
    declared_in: list[str]
    """`main`, `group:NAME` or `extra:NAME`. Empty for an indirect dependency."""

    def text(self) -> str:
        where = f" ({', '.join(self.declared_in)})" if self.declared_in else ""
        return f"{self.name} {self.version or 'not installed'}{where}"


class Packages(Page[Package]):
    project: str


class ProjectText(TextPage):
    project: str


def sections_by_name(project: Project) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for declared in project.manifest.declared():
        if declared.section not in sections.setdefault(declared.name, []):
            sections[declared.name].append(declared.section)
    return sections


class ListDependencies(Listing):
    tree: bool = False


@tool.read("deps", "list")
async def list_dependencies(uv: Uv, params: ListDependencies) -> Packages | ProjectText:
    """The project's dependencies with their installed versions: the declared ones, then the rest.

    For a script, the versions are those of its lock file. With `tree`, it is the same as deps tree.
    """
    project = await open_project(uv, params.project_path)
    if params.tree:
        return await _tree(project, [])
    if project.is_script:
        versions = Lock(await uv.machine.read_file(project.lock_path)).labels()
    else:
        environment = await project.environment()
        versions = environment.packages
        if environment.fault:
            uv.context.note(f"{environment.fault}. env repair makes a working one.")
    sections = sections_by_name(project)
    names = [*sorted(sections), *sorted(versions.keys() - sections.keys())]
    rows = [Package(name=name, version=versions.get(name), declared_in=sections.get(name, [])) for name in names]
    return Packages(project=project.path, items=rows)


class Tree(ProjectInput, Offset):
    depth: int | None = Field(None, ge=0, le=255)


@tool.read("deps", "tree")
async def tree(uv: Uv, params: Tree) -> ProjectText:
    """The locked dependencies as a tree, with every extra and group."""
    depth = [] if params.depth is None else [f"--depth={params.depth}"]
    return await _tree(await open_project(uv, params.project_path), depth)


class Why(ProjectInput, Offset):
    package: Names = Field(min_length=1)


@tool.read("deps", "why")
async def why(uv: Uv, params: Why) -> ProjectText:
    """What needs a package: every chain from it up to the project."""
    project = await open_project(uv, params.project_path)
    answer = await _tree(project, ["--invert", "--universal", *(f"--package={name}" for name in params.package)])
    found = {line.split(" ")[0].partition("[")[0] for line in answer.content.splitlines()}
    if missing := [name for name in params.package if name not in found]:
        known = Lock(await uv.machine.read_file(project.lock_path)).versions
        raise NotFound(f"Nothing in {project.path} needs {', '.join(missing)}.", suggest(missing[0], known))
    return answer


async def _tree(project: Project, flags: Sequence[str]) -> ProjectText:
    text = await from_lock(project, "tree", *([] if project.is_script else ["--all-groups"]), *flags)
    return ProjectText(project=project.path, content=text)


class Outdated(Result):
    name: str
    version: str
    latest: str
    declared_in: list[str]


class OutdatedPackages(Page[Outdated]):
    project: str


@tool.read("deps", "outdated")
async def outdated(uv: Uv, params: Listing) -> OutdatedPackages:
    """Installed packages that have a newer release, the declared ones first.

    `latest` ignores the project's bounds. deps upgrade with dry_run shows how far those let each one go.
    """
    project = await locate(uv, params.project_path)
    environment = await project.working_environment()
    done = await project.look("pip", "list", "--outdated", "--format=json", f"--python={environment.python}")
    sections = sections_by_name(project)
    rows = [
        Outdated(name=name, version=row["version"], latest=row["latest_version"], declared_in=sections.get(name, []))
        for row in json.loads(done.stdout)
        for name in [canonical(row["name"])]
    ]
    return OutdatedPackages(project=project.path, items=sorted(rows, key=lambda row: not row.declared_in))
