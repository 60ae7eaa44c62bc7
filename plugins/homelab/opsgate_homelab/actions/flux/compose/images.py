from opsgate import Failed, HostResult, Machine, Plan, Result, flags, together
from opsgate_homelab.actions.flux.compose.inputs import ServiceInput
from opsgate_homelab.compose.definition import Definition, load
from opsgate_homelab.compose.leftout import files_left_out
from opsgate_homelab.compose.stack import find_stack
from opsgate_homelab.docker.models import short_id
from opsgate_homelab.tools import flux


class ServiceImageRow(Result):
    service: str
    image: str
    id: str
    changed: bool


class ProjectImages(HostResult):
    project: str
    images: list[ServiceImageRow]


@flux.change("compose", "pull", scope="find")
async def pull(machine: Machine, params: ServiceInput) -> Plan:
    """Pull a project's images. Its containers stay as they are: compose.update also replaces them."""
    definition = await load(await find_stack(machine, params.project), services=params.services)
    chosen = definition.select(params.service)
    services = [name for name in chosen if definition.is_pulled(name)]
    if others := [name for name in chosen if name not in services]:
        machine.context.note(f"Not pulled, since their images are local: {', '.join(others)}.")
    effects = [f"pull {image}" for image in dict.fromkeys(map(definition.image, services))]
    return _plan(definition, services, effects, "pull")


class ComposeBuildInput(ServiceInput):
    no_cache: bool = False


@flux.change("compose", "build", destroys=True, scope="find")
async def build(machine: Machine, params: ComposeBuildInput) -> Plan:
    """Build a project's images. Its containers stay as they are until compose.up."""
    definition = await load(await find_stack(machine, params.project), services=params.services)
    services = [name for name in definition.select(params.service) if definition.is_built(name)]
    if not services:
        what = params.service or f"any service of {params.project}"
        raise Failed(f"There is no `build` in the definition of {what}.", "compose.pull fetches ready-made images.")
    how = " without the cache" if params.no_cache else ""
    effects = [f"build {definition.image(s)} from {definition.services[s]['build']['context']}{how}" for s in services]
    return _plan(definition, services, effects, "build", *flags(no_cache=params.no_cache))


def _plan(definition: Definition, services: list[str], effects: list[str], *words: str) -> Plan:
    stack = definition.stack

    async def ids() -> list[str]:
        images = await together(stack.engine.image(definition.image(name)) for name in services)
        return [short_id(image.id) if image else "" for image in images]

    async def apply() -> ProjectImages:
        before = await ids()
        await definition.run(*words, services=services)
        rows = [
            ServiceImageRow(service=name, image=definition.image(name), id=new, changed=new != old)
            for name, old, new in zip(services, before, await ids(), strict=True)
        ]
        return ProjectImages(project=stack.name, images=rows)

    basis = [*effects, *map(definition.digest, services)]
    return Plan(effects, apply, basis=basis, locks=[stack.lock], warnings=files_left_out(definition))
