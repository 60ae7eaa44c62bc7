"""project info."""

from opsgate import Result
from opsgate_uv.inputs import ProjectInput
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import open_project
from opsgate_uv.project.manifests import MAIN
from opsgate_uv.tool import tool


class ProjectInfo(Result):
    project: str
    name: str | None
    version: str | None
    description: str | None
    requires_python: str | None
    pinned_python: str | None
    workspace_root: str | None
    members: list[str]
    locked: bool
    environment: str | None
    """ok, missing, broken or foreign. Null for a script."""
    python: str | None
    dependencies: list[str]
    extras: dict[str, list[str]]
    groups: dict[str, list[str]]
    scripts: list[str]
    indexes: list[str]
    build_backend: str | None


@tool.read("project", "info")
async def info(uv: Uv, params: ProjectInput) -> ProjectInfo:
    """A project's name, version, Python, requirements, extras, groups, indexes and workspace members."""
    project = await open_project(uv, params.project_path)
    manifest = project.manifest
    in_workspace = project.root_manifest.get("tool", "uv", "workspace") is not None
    environment = None if project.is_script else await project.environment()
    sections: dict[str, dict[str, list[str]]] = {MAIN: {"": []}, "extra": {}, "group": {}}
    for declared in manifest.declared():
        kind, _, name = declared.section.partition(":")
        sections[kind].setdefault(name, []).append(declared.requirement)
    indexes = project.root_manifest.get("tool", "uv", "index")
    if not isinstance(indexes, list):
        indexes = []
    has_dynamic_version = "version" in manifest.strings("project", "dynamic")
    return ProjectInfo(
        project=project.path,
        name=manifest.text("project", "name"),
        version="dynamic" if has_dynamic_version else manifest.text("project", "version"),
        description=manifest.text("project", "description"),
        requires_python=manifest.text("project", "requires-python"),
        pinned_python=project.pin,
        workspace_root=project.root if in_workspace else None,
        members=(await project.query("workspace", "list")).text.split() if in_workspace else [],
        locked=project.has_lock,
        environment=environment.state if environment else None,
        python=environment.python_version if environment and environment.python_version else None,
        dependencies=sections[MAIN][""],
        extras=sections["extra"],
        groups=sections["group"],
        scripts=manifest.names("project", "scripts"),
        indexes=[str(index.get("url")) for index in indexes if isinstance(index, dict)],
        build_backend=manifest.text("build-system", "build-backend"),
    )
