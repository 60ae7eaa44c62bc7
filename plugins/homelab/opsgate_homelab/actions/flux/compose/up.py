from collections.abc import Sequence

from pydantic import Field

from opsgate import Failed, Machine, Plan, flags
from opsgate_homelab.actions.flux.compose.inputs import ProjectOrPathInput, ServiceInput
from opsgate_homelab.actions.flux.compose.results import StackResult
from opsgate_homelab.compose.converge import converge
from opsgate_homelab.compose.definition import Definition, load
from opsgate_homelab.compose.stack import find_stack, split_names
from opsgate_homelab.tools import flux


class UpInput(ProjectOrPathInput):
    detach: bool = Field(True, description="false waits until the services are healthy")


@flux.change("compose", "up", scope="find")
async def up(machine: Machine, params: UpInput) -> Plan:
    """Start a project as it was started before, or a new stack at `path`.

    It is destroy when it builds, recreates a container, or creates one from a definition that has not run yet.
    """
    stack = await params.stack(machine)
    definition = await load(stack, split_names(params.profile or ""), split_names(params.service or ""))
    return await _plan(definition, definition.select(params.service), flags(wait=not params.detach))


@flux.change("compose", "recreate", destroys=True, scope="find")
async def recreate(machine: Machine, params: ServiceInput) -> Plan:
    """Replace a project's containers with new ones from its definition. Volumes are kept, and nothing is pulled."""
    definition = await load(await find_stack(machine, params.project), services=params.services)
    return await _plan(definition, definition.select(params.service), force=True)


async def _plan(
    definition: Definition, services: Sequence[str], options: Sequence[str] = (), *, force: bool = False
) -> Plan:
    stack = definition.stack
    if not services:
        raise Failed(f"{stack.name} has no service that is on by default.", "Name a `profile` or a `service`.")
    change = await converge(definition, services, force=force, keep_scale=force)
    digests = {name: definition.digest(name) for name in change.services}

    async def apply() -> StackResult:
        forced = flags(force_recreate=force and bool(change.recreated))
        await definition.run("up", *change.options, *options, *forced, services=change.named)
        after = await stack.reread()
        await after.record_digests(digests)
        return StackResult.of(after)

    return Plan(
        change.effects,
        apply,
        destroys=change.destroys,
        basis=[
            *change.effects,
            *digests.values(),
            *(container.id for container in stack.containers_of(*change.services)),
        ],
        locks=[stack.lock],
        warnings=change.warnings,
        result=None if change.effects else StackResult.of(stack),
    )
