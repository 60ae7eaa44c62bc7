from pydantic import Field

from opsgate import Failed, Machine, Plan
from opsgate_homelab.actions.flux.compose.inputs import ProjectInput
from opsgate_homelab.compose.stack import find_stack
from opsgate_homelab.rollout.going_back import last_update, plan_rollback
from opsgate_homelab.tools import flux


class RollbackInput(ProjectInput):
    data: bool = Field(False, description="Also put its data back as it was before the update")


@flux.change("compose", "rollback", destroys=True, scope="find", risky_to_cancel=True)
async def rollback(machine: Machine, params: RollbackInput) -> Plan:
    """Take one project back to the images that it ran before its last update, and with `data` to its data of then.

    `data` needs an update that had `backup` or `snapshot`. It stops the project, saves its present data, and copies
    back only its own volumes and writable mounts. It never rolls a whole dataset back.
    """
    stack = await find_stack(machine, params.project)
    if update := await last_update(machine, stack.name):
        return await plan_rollback(machine, update, params.data)
    days = f"{machine.context.limits.undo_days:g}"
    message = f"{stack.name} on {machine.name} has had no update in the last {days} days that is still in effect."
    raise Failed(message, "gateway undo.list shows other changes, and backup.restore goes back further.")
