from datetime import UTC, datetime
from typing import ClassVar, Literal

from pydantic import Field

from opsgate import Context, HostInput, HostResult, Machine, Paged
from opsgate_homelab.compose.secrets import conceal_containers, holds_secret
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.models import ContainerSummary, PortMapping, Reference, short_id
from opsgate_homelab.tools import flux


class ListContainersInput(HostInput, Paged):
    state: Literal["all", "running", "exited", "paused", "restarting", "created", "dead"] = "all"
    name_filter: str | None = None
    image_filter: str | None = None
    label_filter: str | None = Field(None, description="key or key=value")


class SearchContainersInput(HostInput, Paged):
    query: str = Field(min_length=1)


class ContainerRow(HostResult):
    json_only: ClassVar = ("id", "state", "created", "labels")

    id: str
    name: str
    image: str
    state: str
    status: str
    created: datetime
    ports: list[str]
    labels: dict[str, str]


@flux.read("container", "list")
async def list_containers(machine: Machine, params: ListContainersInput) -> list[ContainerRow]:
    """List containers, running or not, with their image, status and published ports.

    `name_filter` and `image_filter` are substrings, in any case. `label_filter` matches no value that is masked.
    """
    engine = await engine_of(machine)
    found = await engine.containers()
    if moved := [row for row in found if Reference.is_id(row.image)]:
        # Once a pull has moved a tag, the listing knows only the old image's id.
        image_names = {one.id: one.config.image for one in await engine.inspect_all([row.id for row in moved])}
        for row in moved:
            row.image = image_names.get(row.id, row.image)
    await conceal_containers(engine, [row for row in found if _has_own_labels(row)], found)
    return [
        _row(row)
        for row in found
        if params.state in ("all", row.state)
        and (params.name_filter or "").lower() in row.name.lower()
        and (params.image_filter or "").lower() in row.image.lower()
        and (not params.label_filter or _has_label(machine.context, row, params.label_filter))
    ]


@flux.read("container", "search")
async def search(machine: Machine, params: SearchContainersInput) -> list[ContainerRow]:
    """Find containers whose name holds `query`, in any case."""
    return await list_containers(machine, ListContainersInput.model_validate({"name_filter": params.query}))


def _has_own_labels(row: ContainerSummary) -> bool:
    """In a listing, only such a label can have been filled from a secret."""
    return not all(key.startswith(("com.docker.compose.", "org.opencontainers.")) for key in row.labels)


def _has_label(context: Context, row: ContainerSummary, label_filter: str) -> bool:
    """The engine's own filter would confirm a right guess at a secret."""
    key, equals, value = label_filter.partition("=")
    if not equals:
        return key in row.labels
    return row.labels.get(key) == value and not holds_secret(context, key, value)


def _row(found: ContainerSummary) -> ContainerRow:
    return ContainerRow(
        id=short_id(found.id),
        name=found.name,
        image=short_id(found.image) if Reference.is_id(found.image) else found.image,
        state=found.state,
        status=found.status,
        created=datetime.fromtimestamp(found.created, UTC),
        ports=published_ports(found.ports),
        labels=found.labels,
    )


def published_ports(ports: list[PortMapping]) -> list[str]:
    """In the form that `-p` takes. The engine lists a port on all addresses for IPv4 and IPv6; it is shown once."""
    shown: dict[str, None] = {}
    for port in sorted(ports, key=lambda port: (port.public_port, port.type, port.ip)):
        if port.public_port:
            if port.ip in ("", "0.0.0.0", "::"):
                address = ""
            elif ":" in port.ip:
                address = f"[{port.ip}]:"
            else:
                address = f"{port.ip}:"
            shown[f"{address}{port.public_port}:{port.private_port}/{port.type}".removesuffix("/tcp")] = None
    return list(shown)
