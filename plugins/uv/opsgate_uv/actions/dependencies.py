"""Adding and removing dependencies."""

from pydantic import Field, model_validator

from opsgate import Ambiguous, InvalidInput, NotFound, Plan, suggest
from opsgate_uv.changes import Change, gentle_sync
from opsgate_uv.inputs import Name, Names, ProjectInput, Requirements
from opsgate_uv.manifests import MAIN, section_flag
from opsgate_uv.program import Uv
from opsgate_uv.projects import Project, open_project
from opsgate_uv.requirements import NOT_FROM_AN_INDEX, any_direct, confined
from opsgate_uv.tool import tool


class Section(ProjectInput):
    dev: bool = False
    group: Name | None = None
    optional: Name | None = Field(None, description="Name of an extra")
    no_sync: bool = Field(False, description="Leave the environment alone")

    @model_validator(mode="after")
    def _names_one(self) -> "Section":
        if bool(self.optional) + bool(self.group) + (self.dev and self.group != "dev") > 1:
            raise ValueError("give only one of dev, group and optional")
        return self

    def section(self, project: Project) -> str | None:
        group = "dev" if self.dev else self.group
        section = f"extra:{self.optional}" if self.optional else f"group:{group}" if group else None
        if section and project.is_script:
            raise InvalidInput("A script has no groups or extras.", "Leave out dev, group and optional.")
        return section

    def syncs(self, project: Project) -> bool:
        return not (self.no_sync or project.is_script)


class Add(Section):
    package: Requirements = Field(min_length=1, description="Requirements such as httpx>=0.27, paths or URLs")
    editable: bool = False


@tool.change("deps", "add")
async def add(uv: Uv, params: Add) -> Plan:
    """Add dependencies, or change their bounds, then lock and install.

    The plan lists every package that would come, go or change. One from a URL or a path makes it a destroy.
    """
    project = await open_project(uv, params.project_path)
    section = params.section(project) or MAIN
    packages = await confined(uv.machine, project.folder, params.package)
    flags = [*(project.target or ["--no-sync"]), *section_flag(section), *["--editable"] * params.editable]
    selected = [] if section == MAIN else [f"--{section.replace(':', '=')}"]
    return await Change(
        project,
        f"add {', '.join(packages)}",
        edits=[["add", *flags, "--", *packages]],
        sync_flags=await gentle_sync(project, *selected) if params.syncs(project) else None,
        unknowable=NOT_FROM_AN_INDEX if any_direct(packages) else "",
    ).plan()


class Remove(Section):
    package: Names = Field(min_length=1)


@tool.change("deps", "remove")
async def remove(uv: Uv, params: Remove) -> Plan:
    """Remove dependencies, and uninstall what only they needed.

    A package is found in its group or extra without being told. Packages installed by hand stay.
    """
    project = await open_project(uv, params.project_path)
    sections: dict[str, list[str]] = {}
    for name in dict.fromkeys(params.package):
        sections.setdefault(_section_of(project, name, params.section(project)), []).append(name)
    flags = project.target or ["--no-sync"]
    return await Change(
        project,
        f"remove {', '.join(params.package)}",
        edits=[["remove", *flags, *section_flag(section), "--", *names] for section, names in sections.items()],
        sync_flags=await gentle_sync(project) if params.syncs(project) else None,
    ).plan()


def _section_of(project: Project, name: str, asked: str | None) -> str:
    declared = project.manifest.declared()
    homes = list(dict.fromkeys(entry.section for entry in declared if entry.name == name))
    if not homes:
        hint = f"{suggest(name, (entry.name for entry in declared))} deps why shows what needs an indirect one."
        raise NotFound(f"{project.manifest_path} does not list {name}.", hint)
    if asked and asked not in homes:
        raise NotFound(f"{name} is in {', '.join(homes)}, not in {asked}.", "Leave out dev, group and optional.")
    if not asked and len(homes) > 1 and MAIN not in homes:
        raise Ambiguous(f"{name} is in {' and '.join(homes)}.", "Say which with group or optional.")
    return asked or homes[0]
