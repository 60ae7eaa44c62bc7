"""Starting, stopping, pausing, signalling and removing a container."""

from dataclasses import replace
from functools import partial

from pydantic import Field

from opsgate import Failed, Machine, Plan
from opsgate_homelab.actions.flux.container.inputs import ContainerInput, require_running
from opsgate_homelab.actions.flux.container.transitions import (
    LOST_FILES,
    Activity,
    PreviousActivity,
    activity_of,
    check_stays_up,
    network_warnings,
    plan_steps,
    plan_transition,
    require_network_owner,
    with_auto_remove_effect,
)
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container
from opsgate_homelab.tools import flux

_ENDING_SIGNALS = ("INT", "2", "QUIT", "3", "KILL", "9", "TERM", "15")


class SignalContainerInput(ContainerInput):
    signal: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9+-]{0,15}$", description="Such as HUP or SIGUSR1")


class RemoveContainerInput(ContainerInput):
    force: bool = False


@flux.change("container", "start", scope="find")
async def start(machine: Machine, params: ContainerInput) -> Plan:
    """Start a container, or resume it if it is paused. It fails, with the log, if the container crashes at once."""
    engine = await engine_of(machine)
    return await _plan_with_undo(engine, await engine.find(params.container_id), "running")


@flux.change("container", "stop", scope="find")
async def stop(machine: Machine, params: ContainerInput) -> Plan:
    """Stop a container, killing it after its grace period (10 s unless it sets another).

    Docker removes a container that was started with --rm when it stops, so for one of those this is a destroy.
    """
    engine = await engine_of(machine)
    return await _plan_with_undo(engine, await engine.find(params.container_id), "stopped")


@flux.change("container", "pause", scope="find")
async def pause(machine: Machine, params: ContainerInput) -> Plan:
    """Freeze a container's processes."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    require_running(container, or_paused=True)
    return await _plan_with_undo(engine, container, "paused")


@flux.change("container", "resume", scope="find")
async def resume(machine: Machine, params: ContainerInput) -> Plan:
    """Let a paused container go on."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    require_running(container, or_paused=True)
    return await plan_transition(engine, container, "running")


@flux.change("container", "restart", scope="find")
async def restart(machine: Machine, params: ContainerInput) -> Plan:
    """Stop a container and start it again, with the same image and settings. It fails if it crashes at once."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    await require_network_owner(engine, container)
    steps = [partial(engine.stop, container, restart=True), partial(check_stays_up, engine, container)]
    plan = await plan_steps(engine, container, f"restart {container.title}", steps, "running")
    return replace(plan, warnings=await network_warnings(engine, container))


@flux.change("container", "signal", scope="find")
async def send_signal(machine: Machine, params: SignalContainerInput) -> Plan:
    """Send a signal to a container's main process, such as HUP to make it reload."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    require_running(container)
    name = params.signal.upper()
    send = partial(engine.call, "POST", f"/containers/{container.id}/kill", {"signal": name})
    plan = await plan_steps(engine, container, f"send {name} to {container.title}", [send])
    if name.removeprefix("SIG") in _ENDING_SIGNALS:
        plan.warnings = await network_warnings(engine, container)
    return with_auto_remove_effect(plan, container)


@flux.change("container", "remove", destroys=True, scope="find")
async def remove(machine: Machine, params: RemoveContainerInput) -> Plan:
    """Remove a container, and keep its volumes. A running one needs `force`, which stops it first."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    running = activity_of(container) != "stopped"
    if running and not params.force:
        raise Failed(f"{container.name} is {container.state.status}.", "Stop it first, or repeat with force=true.")
    if running and container.host_config.auto_remove:
        return await plan_transition(engine, container, "stopped")
    delete = partial(engine.call, "DELETE", f"/containers/{container.id}")
    effect = f"remove {container.title} and {LOST_FILES}"
    if running:
        plan = await plan_steps(engine, container, f"stop and {effect}", [partial(engine.stop, container), delete])
    else:
        plan = await plan_steps(engine, container, effect, [delete])
    return replace(plan, warnings=await network_warnings(engine, container, "recreated too"))


async def _plan_with_undo(engine: Engine, container: Container, goal: Activity) -> Plan:
    plan = await plan_transition(engine, container, goal)
    if not plan.destroys:
        plan.undo = PreviousActivity(name=container.name, activity=activity_of(container))
    return plan
