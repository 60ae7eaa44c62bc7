"""What a container is doing now: its use of resources, and its processes."""

import asyncio
from datetime import datetime
from typing import Any, ClassVar

from pydantic import ByteSize, Field

from opsgate import HostInput, HostResult, Machine, NotFound, Offset, Word, together
from opsgate_homelab.actions.flux.container.inputs import CONTAINER_ID, ContainerInput, require_running
from opsgate_homelab.compose.secrets import find_concealed
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.errors import EngineError
from opsgate_homelab.docker.models import short_id
from opsgate_homelab.tools import flux

SAMPLE_SECONDS = 0.3
"""The time between the two readings that give CPU use. It spans three of the kernel's CPU quota periods."""


class ContainerStatsInput(HostInput, Offset):
    container_id: Word | None = Field(None, description=CONTAINER_ID)


class ContainerStatsRow(HostResult):
    json_only: ClassVar = ("id",)

    id: str
    name: str
    cpu_percent: float
    memory_bytes: ByteSize | None
    memory_limit_bytes: ByteSize | None
    memory_percent: float | None
    network_rx_bytes: ByteSize | None
    network_tx_bytes: ByteSize | None
    block_read_bytes: ByteSize
    block_write_bytes: ByteSize
    pids: int | None


class ContainerTopInput(ContainerInput, Offset):
    pass


class ContainerProcessRow(HostResult):
    pid: int
    ppid: int
    user: str
    cpu_time: str
    command: str


@flux.read("container", "stats", scope=lambda params: "find" if params.container_id else "each")
async def stats(machine: Machine, params: ContainerStatsInput) -> list[ContainerStatsRow]:
    """Show the CPU, memory, network and disk use of one container, or of all that run.

    Each host's busiest come first. 100% is one core, and memory leaves out cache that the kernel can drop.
    """
    engine = await engine_of(machine)
    if params.container_id:
        container = await engine.find(params.container_id)
        require_running(container, or_paused=True)
        names = {container.id: container.name}
    else:
        names = {row.id: row.name for row in await engine.containers(status=["running", "paused"])}
    measured = await together(_measure(engine, container_id, name) for container_id, name in names.items())
    rows = [row for row in measured if row]
    if any(row.memory_bytes is None for row in rows):
        machine.context.note(f"{machine.name} does not count every container's memory: its memory cgroup may be off.")
    return sorted(rows, key=lambda row: (-row.cpu_percent, -(row.memory_bytes or 0)))


@flux.read("container", "top", scope="find")
async def top(machine: Machine, params: ContainerTopInput) -> list[ContainerProcessRow]:
    """List a container's processes. Docker gives the host's pids and user names."""
    engine = await engine_of(machine)
    container = await find_concealed(engine, params.container_id)
    require_running(container, or_paused=True)
    table = await engine.get(f"/containers/{container.id}/top")
    rows = [dict(zip(table["Titles"], cells, strict=True)) for cells in table["Processes"] or ()]
    return [
        ContainerProcessRow(pid=row["PID"], ppid=row["PPID"], user=row["UID"], cpu_time=row["TIME"], command=row["CMD"])
        for row in rows
    ]


async def _measure(engine: Engine, container_id: str, name: str) -> ContainerStatsRow | None:
    """None if it stopped meanwhile."""

    async def read(delay: float) -> Any:
        await asyncio.sleep(delay)
        # Without one-shot, the engine waits a second for a reading of its own to compare with.
        return await engine.call("GET", f"/containers/{container_id}/stats", {"stream": False, "one-shot": True})

    try:
        before, after = await read(0), await read(SAMPLE_SECONDS)
    except NotFound:
        return None
    except EngineError as error:
        engine.machine.context.note(f"{name} was not measured. {error.message}")
        return None
    # A stopped container's reading is blank, and dated in the year 1.
    if not (before and after) or min(before["read"], after["read"]).startswith("0001"):
        return None
    return stats_row(container_id, name, before, after)


def stats_row(container_id: str, name: str, before: dict[str, Any], after: dict[str, Any]) -> ContainerStatsRow:
    seconds = (datetime.fromisoformat(after["read"]) - datetime.fromisoformat(before["read"])).total_seconds()
    busy_ns = after["cpu_stats"]["cpu_usage"]["total_usage"] - before["cpu_stats"]["cpu_usage"]["total_usage"]
    memory = after.get("memory_stats") or {}
    detail = memory.get("stats") or {}
    droppable = detail.get("total_inactive_file", detail.get("inactive_file", 0))  # cgroup v1, then v2
    used = max(memory["usage"] - droppable, 0) if "usage" in memory else None
    limit = memory.get("limit")
    networks = (after.get("networks") or {}).values()
    disks = after.get("blkio_stats", {}).get("io_service_bytes_recursive") or ()
    return ContainerStatsRow.model_validate(
        {
            "id": short_id(container_id),
            "name": name,
            "cpu_percent": round(max(busy_ns, 0) / 1e7 / max(seconds, SAMPLE_SECONDS), 1),
            "memory_bytes": used,
            "memory_limit_bytes": limit,
            "memory_percent": round(100 * used / limit, 1) if used is not None and limit else None,
            "network_rx_bytes": sum(network["rx_bytes"] for network in networks) if networks else None,
            "network_tx_bytes": sum(network["tx_bytes"] for network in networks) if networks else None,
            "block_read_bytes": sum(disk["value"] for disk in disks if disk["op"].lower() == "read"),
            "block_write_bytes": sum(disk["value"] for disk in disks if disk["op"].lower() == "write"),
            "pids": after.get("pids_stats", {}).get("current"),
        }
    )
