from pydantic import Field

from opsgate import Context, InvalidInput, Machine, Plan, Word
from opsgate_homelab.actions.flux.compose.inputs import ProjectInput, WatchInput
from opsgate_homelab.backup.moving import Move
from opsgate_homelab.compose.stack import find_stack, with_containers
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.tools import flux


class MoveInput(ProjectInput, WatchInput):
    to: Word = Field(description="The host to move it to")
    path: Word | None = Field(None, description="Its folder there. Default: the same")


@flux.change("compose", "move", destroys=True, scope="fleet")
async def move(context: Context, params: MoveInput) -> Plan:
    """Move a project to another host: stop it, copy its folder, volumes and images, start it there and watch it.

    Its containers here are then removed, and its data is kept. A failure starts it here again. Mounts outside its
    folder are not copied, and must exist there. Data that is in the way there is set aside, never overwritten.
    """
    target = context.machine(params.to)

    async def search(machine: Machine) -> list[str]:
        return list(await with_containers(await engine_of(machine), params.project))

    hosts = list(await context.locate([params.project], search, params.host))
    if len(hosts) > 1 or hosts == [target.name]:
        raise InvalidInput(f"{params.project} is on {', '.join(hosts)}.", "Name one `host`, and another in `to`.")
    stack = await find_stack(context.machine(hosts[0]), params.project)
    return (await Move.of(stack, target, params.path, params.timeouts)).plan()
