"""What a project depends on: deps list, tree, why and outdated."""

import json
from collections.abc import Sequence

from pydantic import Field

from opsgate import NotFound, Offset, Page, Result, TextPage, suggest
from opsgate_uv.changes.rehearsal import query_lock
from opsgate_uv.inputs import Names, PagedProjectInput, ProjectInput, canonical
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import Project, locate, open_project
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.tool import tool


class Dependency(Result):
    name: str
    version: str | None
    """Null if it is declared but not installed."""
    declared_in: list[str]
    """`main`, `group:NAME` or `extra:NAME`. Empty for an indirect dependency."""

    def text(self) -> str:
        where = f" ({', '.join(self.declared_in)})" if self.declared_in else ""
        return f"{self.name} {self.version or 'not installed'}{where}"


class Dependencies(Page[Dependency]):
    project: str


class ProjectText(TextPage):
    project: str


def sections_by_name(project: Project) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for declared in project.manifest.declared():
        if declared.section not in sections.setdefault(declared.name, []):
            sections[declared.name].append(declared.section)
    return sections


class ListDependenciesInput(PagedProjectInput):
    tree: bool = False


@tool.read("deps", "list")
async def list_dependencies(uv: Uv, params: ListDependenciesInput) -> Dependencies | ProjectText:
    """The project's dependencies with their installed versions: the declared ones, then the rest.

    For a script, the versions are those of its lock file. With `tree`, it is the same as deps tree.
    """
    project = await open_project(uv, params.project_path)
    if params.tree:
        return await _tree(project, [])
    if project.is_script:
        versions = LockFile(await uv.machine.read_file(project.lock_path)).labels()
    else:
        environment = await project.environment()
        versions = environment.packages
        if environment.fault:
            uv.context.note(f"{environment.fault}. env repair makes a working one.")
    sections = sections_by_name(project)
    names = [*sorted(sections), *sorted(versions.keys() - sections.keys())]
    rows = [Dependency(name=name, version=versions.get(name), declared_in=sections.get(name, [])) for name in names]
    return Dependencies(project=project.path, items=rows)


class TreeInput(ProjectInput, Offset):
    depth: int | None = Field(None, ge=0, le=255)


@tool.read("deps", "tree")
async def tree(uv: Uv, params: TreeInput) -> ProjectText:
    """The locked dependencies as a tree, with every extra and group."""
    depth = [] if params.depth is None else [f"--depth={params.depth}"]
    return await _tree(await open_project(uv, params.project_path), depth)


class WhyInput(ProjectInput, Offset):
    package: Names = Field(min_length=1)


@tool.read("deps", "why")
async def why(uv: Uv, params: WhyInput) -> ProjectText:
    """What needs a package: every chain from it up to the project."""
    project = await open_project(uv, params.project_path)
    answer = await _tree(project, ["--invert", "--universal", *(f"--package={name}" for name in params.package)])
    found = {line.split(" ")[0].partition("[")[0] for line in answer.content.splitlines()}
    if missing := [name for name in params.package if name not in found]:
        known = LockFile(await uv.machine.read_file(project.lock_path)).versions
        raise NotFound(f"Nothing in {project.path} needs {', '.join(missing)}.", suggest(missing[0], known))
    return answer


async def _tree(project: Project, flags: Sequence[str]) -> ProjectText:
    groups = [] if project.is_script else ["--all-groups"]
    text = await query_lock(project, "tree", *groups, *flags)
    return ProjectText(project=project.path, content=text)


class OutdatedPackage(Result):
    name: str
    version: str
    latest: str
    declared_in: list[str]


class OutdatedPackages(Page[OutdatedPackage]):
    project: str


@tool.read("deps", "outdated")
async def outdated(uv: Uv, params: PagedProjectInput) -> OutdatedPackages:
    """Installed packages that have a newer release, the declared ones first.

    `latest` ignores the project's bounds. deps upgrade with dry_run shows how far those let each one go.
    """
    project = await locate(uv, params.project_path)
    environment = await project.working_environment()
    done = await project.query("pip", "list", "--outdated", "--format=json", f"--python={environment.python}")
    sections = sections_by_name(project)
    rows = []
    for row in json.loads(done.stdout):
        name = canonical(row["name"])
        rows.append(
            OutdatedPackage(
                name=name, version=row["version"], latest=row["latest_version"], declared_in=sections.get(name, [])
            )
        )
    return OutdatedPackages(project=project.path, items=sorted(rows, key=lambda row: not row.declared_in))
