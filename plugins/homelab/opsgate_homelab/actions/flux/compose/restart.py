from opsgate import Failed, Machine, Plan, together
from opsgate_homelab.actions.flux.compose.inputs import ServiceInput
from opsgate_homelab.actions.flux.compose.results import StackResult
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.stack import find_stack
from opsgate_homelab.tools import flux


@flux.change("compose", "restart", scope="find")
async def restart(machine: Machine, params: ServiceInput) -> Plan:
    """Restart a project's containers, dependencies first. Edits to its files take compose.up instead.

    With `service`, the running services that share its network or ask for it in `depends_on` restart too.
    """
    stack = await find_stack(machine, params.project)
    if not stack.containers:
        raise Failed(f"{stack.name} on {machine.name} has no containers to restart.", "Start it with compose.up.")
    chosen = stack.select(params.service)
    for group in labels.in_start_order(stack.containers):
        services = set(map(labels.service_of, chosen))
        chosen += [
            container
            for container in group
            if container not in chosen
            and labels.is_up(container)
            and any(d.restart and d.service in services for d in labels.dependencies(container))
        ]
    groups = labels.in_start_order(chosen)

    async def apply() -> StackResult:
        seconds = machine.context.limits.job_timeout
        for group in groups:
            await together(stack.engine.call("POST", f"/containers/{c.id}/restart", timeout=seconds) for c in group)
        return StackResult.of(await stack.reread())

    effects = [f"{'restart' if labels.is_up(c) else 'start'} {c.name}" for group in groups for c in group]
    return Plan(effects, apply, basis=[container.id for container in chosen], locks=[stack.lock])
