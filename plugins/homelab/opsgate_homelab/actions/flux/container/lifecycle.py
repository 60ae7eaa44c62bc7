"""Starting, stopping, pausing, signalling and removing a container."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from opsgate import Failed, Machine, NotFound, Plan, Undo
from opsgate_homelab.actions.flux.container.inputs import ContainerInput, ContainerState, require_running
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container
from opsgate_homelab.tools import flux

Activity = Literal["running", "paused", "stopped"]
EngineCall = Callable[[], Awaitable[object]]

_LOST_FILES = "the files that it wrote outside its volumes"


class SignalContainerInput(ContainerInput):
    signal: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9+-]{0,15}$", description="Such as HUP or SIGUSR1")


class RemoveContainerInput(ContainerInput):
    force: bool = False


@flux.undo("container_activity")
class PreviousActivity(Undo):
    """Finds the container by name, so it works after a recreation. The changed id then makes the undo ask first."""

    name: str
    activity: Activity

    async def fingerprint(self, machine: Machine) -> str:
        try:
            container = await (await engine_of(machine)).find(self.name)
        except NotFound:
            return "removed"
        return f"{container.id} {_activity(container)}"

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        engine = await engine_of(machine)
        return await _plan_transition(engine, await engine.find(self.name), self.activity)


@flux.change("container", "start", scope="find")
async def start(machine: Machine, params: ContainerInput) -> Plan:
    """Start a container, or resume it if it is paused."""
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
    return await _plan_transition(engine, container, "running")


@flux.change("container", "restart", scope="find")
async def restart(machine: Machine, params: ContainerInput) -> Plan:
    """Stop a container and start it again, with the same image and settings."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    plan = _plan(engine, container, f"restart {container.title}", partial(engine.stop, container, restart=True))
    return replace(plan, warnings=await _network_warnings(engine, container))


@flux.change("container", "signal", scope="find")
async def send_signal(machine: Machine, params: SignalContainerInput) -> Plan:
    """Send a signal to a container's main process, such as HUP to make it reload."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    require_running(container)
    name = params.signal.upper()
    send = partial(engine.call, "POST", f"/containers/{container.id}/kill", {"signal": name})
    return _with_auto_remove_effect(_plan(engine, container, f"send {name} to {container.title}", send), container)


@flux.change("container", "remove", destroys=True, scope="find")
async def remove(machine: Machine, params: RemoveContainerInput) -> Plan:
    """Remove a container, and keep its volumes. A running one needs `force`, which stops it first."""
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    running = _activity(container) != "stopped"
    if running and not params.force:
        raise Failed(f"{container.name} is {container.state.status}.", "Stop it first, or repeat with force=true.")
    if running and container.host_config.auto_remove:
        return await _plan_transition(engine, container, "stopped")
    delete = partial(engine.call, "DELETE", f"/containers/{container.id}")
    effect = f"remove {container.title} and {_LOST_FILES}"
    if running:
        plan = _plan(engine, container, f"stop and {effect}", partial(engine.stop, container), delete)
    else:
        plan = _plan(engine, container, effect, delete)
    return replace(plan, warnings=await _network_warnings(engine, container, "recreated"))


def _activity(container: Container) -> Activity:
    if container.state.paused:
        return "paused"
    return "running" if container.state.running else "stopped"


async def _plan_with_undo(engine: Engine, container: Container, goal: Activity) -> Plan:
    plan = await _plan_transition(engine, container, goal)
    if not plan.destroys:
        plan.undo = PreviousActivity(name=container.name, activity=_activity(container))
    return plan


async def _plan_transition(engine: Engine, container: Container, goal: Activity) -> Plan:
    now = _activity(container)
    if now == goal:
        return Plan(result=ContainerState.of(container))
    if goal == "stopped":
        plan = _plan(engine, container, f"stop {container.title}", partial(engine.stop, container))
        return _with_auto_remove_effect(replace(plan, warnings=await _network_warnings(engine, container)), container)
    verbs = []
    if now == "paused":
        verbs.append("unpause")
    if now == "stopped":
        verbs.append("start")
    if goal == "paused":
        verbs.append("pause")
    steps = [partial(engine.call, "POST", f"/containers/{container.id}/{verb}") for verb in verbs]
    return _plan(engine, container, f"{' and '.join(verbs)} {container.title}", *steps)


def _plan(engine: Engine, container: Container, effect: str, *steps: EngineCall) -> Plan:
    async def apply() -> ContainerState:
        for step in steps:
            await step()
        left = await engine.inspect_all([container.id])
        return ContainerState.of(left[0]) if left else ContainerState(name=container.name, state="removed")

    return Plan([effect], apply, basis=[container.id, effect], locks=container.locks)


def _with_auto_remove_effect(plan: Plan, container: Container) -> Plan:
    """For a plan that may end the container. Ending one that was started with --rm destroys it."""
    if not container.host_config.auto_remove:
        return plan
    loss = f"it was started with --rm: when it ends, Docker removes it, its anonymous volumes and {_LOST_FILES}"
    return replace(plan, effects=[*plan.effects, loss], destroys=True)


async def _network_warnings(engine: Engine, container: Container, remedy: str = "restarted") -> list[str]:
    """A container that joined this one's network stays in the old, dead namespace."""
    modes = (f"container:{container.id}", f"container:{container.name}")
    return [
        f"{row.name} uses the network of {container.name}, and will have none until it is {remedy} too."
        for row in await engine.containers(status=["running"])
        if row.host_config.network_mode in modes
    ]
