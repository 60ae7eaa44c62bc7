from pydantic import Field

from opsgate import (
    Context,
    Host,
    HostInput,
    Machine,
    MissingProgram,
    OpsError,
    Page,
    Paged,
    Problem,
    Unreachable,
    together,
)
from opsgate_homelab.actions.scout.map.results import MappedHost
from opsgate_homelab.actions.scout.map.stacks import add_stacks, remembered_stacks
from opsgate_homelab.actions.scout.map.system import add_system
from opsgate_homelab.settings import HomelabHost
from opsgate_homelab.tools import scout


class MapInput(HostInput, Paged):
    limit: int = Field(100, ge=1, le=1000)


@scout.read("map", scope="fleet")
async def lab_map(context: Context, params: MapInput) -> Page[MappedHost]:
    """What is in the lab: each host's purpose, system, storage, stacks and other containers, on one page.

    A stack has its folder, services, published ports, the names that a reverse proxy serves it under, and its last
    backup by opsgate. It runs unless its line says otherwise. A host that does not answer shows the stacks that were
    last seen there.
    """
    hosts = context.hosts(params.host)
    shown = hosts[params.offset : params.offset + params.limit]
    mapped, problems = await context.each(shown, _map_host)
    for problem in problems:
        host = next(host for host in shown if host.name == problem.host)
        mapped[host.name] = await _without_answer(context, host, problem)
    return Page(items=[mapped[host.name] for host in shown], start=params.offset, total=len(hosts))


async def _map_host(machine: Machine) -> MappedHost:
    found = _from_config(machine.host)

    async def read_system() -> None:
        try:
            await add_system(machine, found)
        except Unreachable as error:
            if not machine.host.keys(HomelabHost).docker.is_tls:
                raise
            found.problems.append(error.message)

    async def read_docker() -> None:
        try:
            await add_stacks(machine, found)
        except MissingProgram:
            found.docker = "no Docker"
        except Unreachable:
            raise
        except OpsError as error:
            found.problems.append(f"{error.message} {error.hint}")
            found.stacks = await remembered_stacks(machine)

    await together([read_system(), read_docker()])
    return found


async def _without_answer(context: Context, host: Host, problem: Problem) -> MappedHost:
    found = _from_config(host)
    if problem.kind in ("unreachable", "timeout"):
        found.state = "asleep" if host.sleeps else "down"
        found.stacks = await remembered_stacks(context.machine(host))
    else:
        found.state = "unknown"
    if found.state != "asleep":
        found.problems = [f"{problem.message} {problem.hint}"]
    return found


def _from_config(host: Host) -> MappedHost:
    return MappedHost(host=host.name, description=host.keys(HomelabHost).description, tags=host.tags)
