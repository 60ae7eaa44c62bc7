"""project init, which makes a new project or script."""

import posixpath
import re
from typing import Literal

from pydantic import Field

from opsgate import InvalidInput, Plan, Result, Word
from opsgate_uv.changes.files import read_files, will_write
from opsgate_uv.changes.line_endings import keeping_style
from opsgate_uv.inputs import ProjectInput, PythonVersion
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import confine_from, exists, locate, open_project
from opsgate_uv.tool import tool

_TEMPLATE_FILES = ["pyproject.toml", ".python-version", "README.md", "src", ".gitignore", ".git"]


class InitInput(ProjectInput):
    name: Word | None = Field(None, description="A new folder, or NAME.py, in project_path")
    python_version: PythonVersion | None = None
    template: Literal["app", "lib", "library", "bare"] = "app"
    workspace: bool = Field(False, description="Join the project above as a member")


class NewProject(Result):
    project: str
    requires_python: str | None


@tool.change("project", "init")
async def init(uv: Uv, params: InitInput) -> Plan:
    """Make a project in the folder `name`, or without one in `project_path` itself.

    A name that ends in .py makes a PEP 723 script. Files that exist are kept, and a project above stays as it is
    unless `workspace` is set. The Python is the one that uv picks, unless `python_version` is given.
    """
    machine = uv.machine
    path = await machine.confine(params.project_path)
    if params.name:
        path = await confine_from(machine, path, params.name)
    is_script = path.endswith(".py")
    if await exists(machine, path if is_script else posixpath.join(path, "pyproject.toml")):
        hint = "deps add gives it inline metadata." if is_script else "project info describes it."
        raise InvalidInput(f"{path} is already a {'script' if is_script else 'project'}.", hint)
    parent = posixpath.dirname(path)
    template = "lib" if params.template == "library" else params.template
    flags = ["--script"] if is_script else [f"--{template}"]
    kind = "script" if is_script else f"{template} project"
    python = f", for Python {params.python_version}" if params.python_version else ""
    effects, locks = [f"create the {kind} {path}{python}"], [f"uv project:{path}"]
    if params.python_version:
        flags.append(f"--python={params.python_version}")
    workspace_manifest = []
    if params.workspace and not is_script:
        while not await exists(machine, parent):
            parent = posixpath.dirname(parent)
        outer = await open_project(uv, parent, scripts=False)
        effects.append(f"make it a member of the workspace in {outer.root}/pyproject.toml")
        locks += outer.locks
        workspace_manifest = [f"{outer.root}/pyproject.toml"]
    elif not is_script:
        flags.append("--no-workspace")
    if not is_script:
        module = "src/" + re.sub(r"[-_.\s]+", "_", posixpath.basename(path).strip()).lower()
        made_files = [*_TEMPLATE_FILES, f"{module}/__init__.py", *([f"{module}/py.typed"] if template == "lib" else [])]
        if template == "bare":
            made_files = ["pyproject.toml"]
        await machine.touch(*(posixpath.join(path, name) for name in made_files))
    await will_write(machine, [path, *workspace_manifest])

    async def apply() -> NewProject:
        async with keeping_style(machine, await read_files(machine, workspace_manifest)):
            await uv.apply("init", *flags, "--", path)
        made = await locate(uv, path)
        if made.root != made.folder and not params.workspace:
            uv.context.note(f"The workspace in {made.root} takes it as a member, by a pattern that it already had.")
        return NewProject(project=path, requires_python=made.manifest.text("project", "requires-python"))

    return Plan(effects, apply, locks=locks)
