from opsgate import Context, HostInput, HostResult, Machine, Offset, OpsError, Page, Unreachable, together
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.system.parts import run_parts
from opsgate_homelab.tools import flux


class EachHost(HostInput, Offset):
    pass


class HostStatus(HostResult):
    reachable: bool
    docker_version: str | None = None
    containers: int | None = None
    running: int | None = None
    unhealthy: int | None = None
    note: str | None = None
    """Why there are no container counts."""


@flux.read("host", "status", scope="fleet")
async def status(context: Context, params: EachHost) -> Page[HostStatus]:
    """Whether each host answers, with its Docker version and container counts."""
    hosts = context.hosts(params.host)
    rows, errors = await context.each(hosts, _status)
    silent = {problem.host for problem in errors if problem.kind in ("unreachable", "timeout")}
    for host in hosts:
        if host.name in silent:
            rows[host.name] = HostStatus(host=host.name, reachable=False, note="it sleeps" if host.sleeps else None)
    return Page(items=[rows[host.name] for host in hosts if host.name in rows], errors=errors)


async def _status(machine: Machine) -> HostStatus:
    row = HostStatus(host=machine.name, reachable=True)

    async def count() -> None:
        try:
            engine = await engine_of(machine)
            row.docker_version = "Podman " * engine.is_podman + (await engine.get("/version"))["Version"]
            containers = await engine.containers()
        except Unreachable:
            raise
        except OpsError as error:
            row.note = error.message
        else:
            row.containers = len(containers)
            row.running = sum(each.state == "running" for each in containers)
            row.unhealthy = sum("(unhealthy)" in each.status for each in containers)

    async def ping() -> None:
        """A host that has gone silent fails this long before a request to its engine gives up."""
        await run_parts(machine, {})

    await together([ping(), count()])
    return row
