"""Command-line tools, each in an environment of its own."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from pydantic import Field

from opsgate import CommandLine, HostInput, NotFound, Paged, Plan, Result, flags, suggest, together
from opsgate_uv.changes.files import will_write
from opsgate_uv.changes.tool_snapshots import TOOLS_LOCK, ToolsSnapshot
from opsgate_uv.commands import ProjectCommandOutput, TimeoutInput, run_through
from opsgate_uv.inputs import Names, PackagesOrAllInput, PythonVersion, Requirements, canonical, is_path, name_of
from opsgate_uv.process import Uv
from opsgate_uv.project.package_changes import PackageChange, changes_between, unplanned
from opsgate_uv.project.requirements import any_direct, confine_requirements
from opsgate_uv.project.tool_environments import ToolEnvironments, read_tools, touch_commands
from opsgate_uv.tool import tool

_HEADING = re.compile(r"(\S+) v(\S+)(.*)")


class InstalledTool(Result):
    name: str
    version: str
    required: str | None
    """The bound, URL or path that it was installed with, which upgrades keep to."""
    latest: str | None
    commands: list[str]


async def _installed(uv: Uv, *, outdated: bool = False) -> dict[str, InstalledTool]:
    """The installed tools by name, parsed from the text of `uv tool list`, which has no JSON form."""
    done = await uv.query("tool", "list", "--show-version-specifiers", *flags(outdated=outdated))
    tools: list[InstalledTool] = []
    for line in done.text.splitlines():
        if line.startswith("- ") and tools:
            tools[-1].commands.append(line[2:])
        elif found := _HEADING.fullmatch(line):
            notes = dict(re.findall(r"\[(required|latest): +(.*?)\](?= \[|$)", found[3]))
            required, latest = notes.get("required"), notes.get("latest")
            tools.append(InstalledTool(name=found[1], version=found[2], required=required, latest=latest, commands=[]))
    for line in done.error_text.splitlines():
        if line.startswith("warning: "):  # a tool whose environment is broken appears only here
            uv.context.note(line)
    return {found.name: found for found in tools}


class ListToolsInput(HostInput, Paged):
    outdated: bool = Field(False, description="Only those with a newer release")


@tool.read("tool", "list")
async def list_tools(uv: Uv, params: ListToolsInput) -> list[InstalledTool]:
    """The installed tools, with their versions and commands."""
    return list((await _installed(uv, outdated=params.outdated)).values())


class ToolChanges(Result):
    installed: list[PackageChange]


async def _plan(
    uv: Uv,
    before: dict[str, InstalledTool],
    names: Sequence[str],
    effects: Sequence[str],
    commands: Sequence[Sequence[str]],
) -> Plan:
    """`names` are the tools that change. One from a path or a URL has the empty name, since it may have any."""
    if not effects:
        return Plan()
    machine = uv.machine
    answers = await together([uv.query("tool", "dir"), uv.query("tool", "dir", "--bin")])
    folder, programs = (done.text.rstrip("\n") for done in answers)
    # A new tool's commands are not known yet, but one of them usually has its name.
    links = {
        name: [posixpath.join(programs, command) for command in (before[name].commands if name in before else [name])]
        for name in names
        if name
    }
    paths = [programs, *(posixpath.join(folder, name) for name in names)]
    await machine.read_ahead(
        touch_commands(machine, folder, links), will_write(machine, paths), read_tools(machine, folder)
    )
    await touch_commands(machine, folder, links)
    await will_write(machine, paths)
    found = await read_tools(machine, folder)
    snapshot = ToolsSnapshot.of(folder, found, None if "" in names else names)
    changes: list[PackageChange] = []

    async def apply() -> ToolChanges:
        async with snapshot.recording(machine) as left:
            for command in commands:
                done = await uv.apply("tool", *command)
                for line in done.error_text.splitlines():
                    if line.startswith(("warning: ", "hint: ")):
                        uv.context.note(line)
        changes.extend(changes_between(_versions(found), _versions(left)))
        return ToolChanges(installed=changes)

    async def compare() -> list[str]:
        return [] if "" in names else unplanned([], [change.text() for change in changes if change.name not in names])

    return Plan(effects, apply, undo=snapshot, locks=[TOOLS_LOCK], compare=compare)


def _versions(tools: ToolEnvironments) -> dict[str, str]:
    return {name: found.version for name, found in tools.items()}


def _find_tools(tools: dict[str, InstalledTool], names: Sequence[str]) -> list[InstalledTool]:
    if missing := [name for name in names if name not in tools]:
        raise NotFound(f"{', '.join(missing)} is not an installed tool.", suggest(missing[0], tools))
    return [tools[name] for name in dict.fromkeys(names)]


class InstallToolInput(HostInput):
    package: Requirements = Field(min_length=1)
    python_version: PythonVersion | None = None


@tool.change("tool", "install")
async def install(uv: Uv, params: InstallToolInput) -> Plan:
    """Install tools, each in its own environment, with their commands in ~/.local/bin.

    One from a URL or a path makes it a destroy.
    """
    machine = uv.machine
    has_relative_path = any(is_path(name) and not name.startswith(("/", "~")) for name in params.package)
    start = await machine.confine(".") if has_relative_path else "/"
    wanted = await confine_requirements(machine, start, params.package, absolute=True)
    tools = await _installed(uv)
    wanted = [requirement for requirement in wanted if params.python_version or canonical(requirement) not in tools]
    python = [f"--python={params.python_version}"] if params.python_version else []
    effects = [f"install the tool {requirement}" for requirement in wanted]
    names = ["" if any_direct([requirement]) else name_of(requirement) for requirement in wanted]
    plan = await _plan(uv, tools, names, effects, [["install", *python, "--", requirement] for requirement in wanted])
    plan.destroys = any_direct(wanted)
    return plan


@tool.change("tool", "upgrade")
async def upgrade(uv: Uv, params: PackagesOrAllInput) -> Plan:
    """Upgrade the tools in `package`, or `all`, and their dependencies, within the bounds they were installed with."""
    tools = await _installed(uv)
    chosen = _find_tools(tools, params.package or list(tools))
    newer = await _installed(uv, outdated=True) if chosen else {}
    effects = []
    for found in chosen:
        latest = newer[found.name].latest if found.name in newer else found.version
        bound = f", keeping to {found.required}" if found.required else ""
        effects.append(f"upgrade the tool {found.name} {found.version} (latest: {latest}) and its dependencies{bound}")
    names = [found.name for found in chosen]
    plan = await _plan(uv, tools, names, effects, [["upgrade", "--", *names]])
    plan.destroys = any("/" in (found.required or "") for found in chosen)
    return plan


class UninstallToolInput(HostInput):
    package: Names = Field(min_length=1)


@tool.change("tool", "uninstall")
async def uninstall(uv: Uv, params: UninstallToolInput) -> Plan:
    """Remove tools and their commands."""
    tools = await _installed(uv)
    chosen = _find_tools(tools, params.package)
    effects = [f"uninstall the tool {found.name} {found.version} ({', '.join(found.commands)})" for found in chosen]
    names = [found.name for found in chosen]
    return await _plan(uv, tools, names, effects, [["uninstall", "--", *names]])


class RunToolInput(TimeoutInput):
    command: CommandLine
    package: Requirements = Field(default_factory=list, description="What provides the command, then any plugins")
    python_version: PythonVersion | None = None


@tool.change("tool", "run", destroys=True)
async def run(uv: Uv, params: RunToolInput) -> Plan:
    """Run a tool without installing it, as uvx does, in the folder `project_path`.

    The command's first word names the package, as in `ruff check` or `ruff@0.14 check`, unless `package` does.
    `command` rules see `package` as words in front, `--from=NAME`, so a rule for ruff allows only ruff.
    """
    folder = await uv.machine.confine(params.project_path)
    command = params.caller_command(params.command)
    packages = await confine_requirements(uv.machine, folder, params.package)
    sources = [f"--{'with' if number else 'from'}={package}" for number, package in enumerate(packages)]
    python = [f"--python={params.python_version}"] if params.python_version else []

    async def apply() -> ProjectCommandOutput:
        return command.checked(await run_through(uv, ["tool", "run", *sources, *python], command, folder))

    effect = f"run in {folder}: {shlex.join(['uvx', *sources, *python])} {command}"
    return Plan([effect], apply, command=[*sources, *command.argv], time_limit=command.seconds(uv.context))
