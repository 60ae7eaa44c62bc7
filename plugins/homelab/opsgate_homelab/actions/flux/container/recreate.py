"""Pulling a container's image, and making the container anew."""

import asyncio
from functools import partial

from opsgate import Failed, Machine, OpsError, Page, Plan
from opsgate_homelab.actions.flux.container.inputs import ContainerInput, ContainerState
from opsgate_homelab.actions.flux.docker.images import ImageName, PulledImage, pull_plan
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import Container, Reference, short_id
from opsgate_homelab.docker.recreation import Recreation
from opsgate_homelab.logs.lines import TimedLogInput
from opsgate_homelab.tools import flux

SETTLE_SECONDS = 1
"""How long a replacement must stay up. A bad command or setting ends it well within this."""


class PullContainerImageInput(ContainerInput):
    image: ImageName | None = None


class RecreateContainerInput(ContainerInput):
    pull: bool = True


class RecreatedContainer(ContainerState):
    id: str
    image_id: str
    image_changed: bool


@flux.change("container", "pull", scope="find")
async def pull(machine: Machine, params: PullContainerImageInput) -> Plan:
    """Pull the image that a container names. The container keeps its old one until it is recreated.

    `image` is used only if the container names its image by id.
    """
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    name = container.config.image
    if Reference.is_id(name):
        if not params.image:
            raise Failed(f"{container.name} names its image by id, which no registry knows.", "Name one with `image`.")
        name = params.image
    elif params.image not in (None, name):
        machine.context.note(f"`image` was not used, since {container.name} names {name}.")

    def note_if_outdated(pulled: PulledImage) -> None:
        if pulled.id != short_id(container.image_id):
            machine.context.note(f"{container.name} keeps its old image until container update or recreate.")

    return await pull_plan(engine, name, note_if_outdated)


@flux.change("container", "recreate", destroys=True, scope="find")
async def recreate(machine: Machine, params: RecreateContainerInput) -> Plan:
    """Pull a container's image, then replace it with a new, started one that has its settings and volumes.

    What its user set is kept, and the rest comes from the new image. Files outside its volumes are lost. If the
    new one does not start, or ends within a second, the old one is put back. Containers that share its network
    are recreated with it. For a health watch and an undo, use container.update.
    """
    engine = await engine_of(machine)
    container = await engine.find(params.container_id)
    recreation = await Recreation.of(engine, container)
    name = container.config.image
    image = await engine.image(name)
    is_local = Reference.is_id(name) or (image is not None and not image.repo_digests)
    pulls = params.pull and not is_local
    if image is None and not pulls:
        raise Failed(f"{machine.name} no longer has the image {name}.", "Repeat with pull=true, or build it again.")

    async def apply() -> RecreatedContainer:
        if pulls:
            try:
                await engine.pull(name)
            except OpsError as error:
                error.hint = f"{container.name} was not touched. {error.hint} pull=false uses the image that is there."
                raise
        new = await recreation.run(check=partial(_check_stays_up, engine, container))
        ids = {"id": short_id(new.id), "image_id": short_id(new.image_id)}
        return RecreatedContainer(
            **dict(ContainerState.of(new)), **ids, image_changed=new.image_id != container.image_id
        )

    effects = [f"pull {name}"] if pulls else []
    effects.append(
        f"replace {container.title} with a new container of {name}, and start it; files outside its volumes are lost"
    )
    warnings = []
    if params.pull and is_local:
        warnings.append(f"{name} did not come from a registry, so it is not pulled.")
    return Plan(
        [*effects, *recreation.effects],
        apply,
        basis=[*recreation.basis, image.id if image and not pulls else name],
        locks=recreation.locks,
        warnings=warnings,
    )


async def _check_stays_up(engine: Engine, old: Container, new: Container) -> None:
    await asyncio.sleep(SETTLE_SECONDS)
    now = await engine.inspect(new.id)
    is_up = now.state.status == "running" and not now.restart_count
    is_finished_job = not old.state.running and now.state.status == "exited" and now.state.exit_code == 0
    if is_up or is_finished_job:
        return
    code = "" if now.state.status == "running" else f" with code {now.state.exit_code}"
    try:
        lines = await engine.last_logs(new.id, TimedLogInput.model_validate({"lines": 20}))
    except Failed:  # not every logging driver can be read
        lines = []
    hint = "Its last log lines follow." if lines else "It logged nothing."
    raise Failed(f"The new {old.name} ended at once{code}.", hint, result=Page(items=lines) if lines else None)
