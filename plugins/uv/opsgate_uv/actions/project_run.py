"""Running a command in a project."""

from pydantic import Field

from opsgate import CommandLine, Failed, Plan
from opsgate_uv.changes.project_change import ProjectChange, inexact_sync_flags
from opsgate_uv.commands import ProjectCommandOutput, TimeoutInput, run_in
from opsgate_uv.inputs import ExtrasAndGroupsInput
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import open_project
from opsgate_uv.tool import tool


class RunInput(ExtrasAndGroupsInput, TimeoutInput):
    command: CommandLine
    no_sync: bool = Field(False, description="Leave the environment alone")


@tool.change("project", "run", destroys=True)
async def run(uv: Uv, params: RunInput) -> Plan:
    """Run a command in the project's environment, such as pytest.

    It is split into words, and no shell reads it. As with `uv run`, what is missing is locked and installed first, and
    the plan lists that too. The exit code and both streams come back, long ones with their end kept, and a non-zero
    code is an error. For a script, give its path as `project_path` and `python NAME.py` as the command.
    """
    project = await open_project(uv, params.project_path)
    command = params.caller_command(params.command)
    uv.machine.paths.add(project.folder)
    sync = Plan()
    if not params.no_sync:
        sync_flags = await inexact_sync_flags(project, *params.flags())
        sync = await ProjectChange(project, "sync", sync_flags=sync_flags).plan()
    if sync.destroys:  # a rule that allows the command must not allow this along with it
        raise Failed(
            f"The project first needs a sync that takes an approval of its own: {'; '.join(sync.effects[:3])}.",
            "Call project sync, or repeat with no_sync=true.",
        )

    async def apply() -> ProjectCommandOutput:
        if sync.effects and sync.apply:
            await sync.apply()
        return command.checked(await run_in(project, command))

    effects = [*sync.effects, f"run in {project.folder}: {command}"]
    plan = Plan(effects, apply, command=command.for_rules, basis=[*effects, project.path])
    plan.time_limit = command.seconds(uv.context)
    if not project.is_script:
        environment = await project.environment()
        await uv.machine.touch(environment.path)
        plan.basis = [*plan.basis, environment.link_target]
    if sync.effects:
        plan.locks, plan.compare, plan.warnings = sync.locks, sync.compare, sync.warnings
    return plan
