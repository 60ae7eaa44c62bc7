from opsgate import Machine, Page
from opsgate_homelab.actions.flux.container.inputs import ContainerInput
from opsgate_homelab.compose.secrets import find_concealed
from opsgate_homelab.docker.client import Streams, engine_of
from opsgate_homelab.logs.lines import LogRow, TimedLogInput
from opsgate_homelab.tools import flux


class ContainerLogsInput(ContainerInput, TimedLogInput):
    stream: Streams = "both"


@flux.read("container", "logs", scope="find")
async def logs(machine: Machine, params: ContainerLogsInput) -> Page[LogRow]:
    """Read a container's last log lines.

    `grep`, `since`, `until` and `stream` apply to the whole log, and then the last `lines` are taken.
    """
    engine = await engine_of(machine)
    container = await find_concealed(engine, params.container_id)
    return Page(items=await engine.last_logs(container.id, params, streams=params.stream), from_end=True)
