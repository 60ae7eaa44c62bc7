import re
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from opsgate import HostInput, HostResult, Input, Machine, MissingProgram, OpsError, Paged, Unreachable, together
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.models import PROJECT_LABEL, Container, ContainerSummary
from opsgate_homelab.tools import flux

Protocol = Literal["tcp", "udp"]
PortState = Literal["listening", "bound", "reserved"]
PortSource = Literal["host", "docker", "compose"]

_ANY = ("", "*", "0.0.0.0", "::")
_SOCKET = re.compile(r"(tcp|udp)(?:4|6|46)? +(?:([A-Z-]+) +)?\d+ +\d+ +(\S*)[:.](\d+) +\S*[:.]\* *(.*)")


# The name of this class appears in validation errors.
class Filter(Input):
    protocol: Protocol | None = None
    state: PortState | None = None
    source: PortSource | None = None


class PortsInput(HostInput, Paged):
    filter: Filter | None = None
    port: int | None = Field(None, ge=1, le=65535)
    sudo: bool = False
    limit: int = Field(100, ge=1, le=1000)


class PortRow(HostResult):
    port: int
    protocol: str
    addresses: list[str]
    state: PortState
    source: PortSource = "host"
    process: str | None = None
    container: str | None = None
    container_port: int | None = None
    project: str | None = None


@flux.read("host", "ports")
async def ports(machine: Machine, params: PortsInput) -> list[PortRow]:
    """The ports in use on each host, and the process or container behind each.

    A TCP port is `listening` and a UDP port `bound`. `reserved` is one that a stopped container will take when it
    starts. Other users' processes are named only with `sudo`.
    """
    sockets, published = await together([_host_ports(machine, params.sudo), container_ports(machine)])
    # Docker's proxy holds a socket for each published port.
    taken = {
        (row.port, row.protocol, address) for row in published if row.state != "reserved" for address in row.addresses
    }
    own = [row for row in sockets if (row.port, row.protocol, row.addresses[0]) not in taken]
    wanted = dict(params.filter or Filter(), port=params.port)
    rows = [
        row
        for row in merged_ports(own + published)
        if all(value is None or value == getattr(row, key) for key, value in wanted.items())
    ]
    if not params.sudo and any(row.source == "host" and not row.process for row in rows):
        machine.context.note("Other users' processes are named only with sudo=true.")
    return rows


def parse_sockets(text: str) -> list[PortRow]:
    """What `ss -tulnp` or any `netstat -an` prints."""
    rows = []
    for found in filter(None, (_SOCKET.fullmatch(line.strip()) for line in text.split("\n"))):
        protocol, state, address, port, rest = found.groups()
        if protocol == "udp" or "LISTEN" in (state or rest):
            process = re.search(r'users:\(\("(.*?)",pid', rest)
            rows.append(_port(int(port), protocol, address.replace("[", "").replace("]", "")))
            rows[-1].process = process[1] if process else None
    return rows


async def _host_ports(machine: Machine, sudo: bool) -> list[PortRow]:
    for argv in (["ss", "-tulnp"], ["netstat", "-an"]):
        try:
            return parse_sockets((await machine.run(argv, sudo=sudo)).text)
        except MissingProgram:
            continue
    raise MissingProgram(f"{machine.name} has neither ss nor netstat.", "Install iproute2 there.")


async def container_ports(machine: Machine) -> list[PortRow]:
    try:
        engine = await engine_of(machine)
        rows = await engine.containers()
        stopped = await engine.inspect_all([row.id for row in rows if row.state not in ("running", "paused")])
    except MissingProgram:
        return []
    except Unreachable:
        raise
    except OpsError as error:
        machine.context.note(f"Containers' ports were not looked up. {error.message}")
        return []
    return [
        *(port for row in rows for port in _published_ports(row)),
        *(port for each in stopped for port in _reserved_ports(each)),
    ]


def _published_ports(row: ContainerSummary) -> Iterator[PortRow]:
    for each in row.ports:
        if each.public_port and row.state in ("running", "paused"):
            yield _with_container(_port(each.public_port, each.type, each.ip), row.name, each.private_port, row.labels)


def _reserved_ports(container: Container) -> Iterator[PortRow]:
    for inner, bindings in (container.raw["HostConfig"].get("PortBindings") or {}).items():
        number, _, protocol = inner.partition("/")
        for binding in bindings or ():
            if binding["HostPort"].isdigit() and int(binding["HostPort"]):  # else Docker picks one at each start
                port = _port(int(binding["HostPort"]), protocol or "tcp", binding["HostIp"])
                port.state = "reserved"
                yield _with_container(port, container.name, int(number), container.config.labels)


def _port(number: int, protocol: str, address: str) -> PortRow:
    state: PortState = "bound" if protocol == "udp" else "listening"
    return PortRow(port=number, protocol=protocol, addresses=["*" if address in _ANY else address], state=state)


def _with_container(port: PortRow, container: str, inner: int, labels: dict[str, str]) -> PortRow:
    port.container, port.container_port, port.project = container, inner, labels.get(PROJECT_LABEL)
    port.source = "compose" if port.project else "docker"
    return port


def merged_ports(rows: list[PortRow]) -> list[PortRow]:
    """One row for each port and owner, with all of its addresses."""
    merged: dict[tuple[int, str, str, str], PortRow] = {}
    for row in rows:
        kept = merged.setdefault((row.port, row.protocol, row.container or "", row.process or ""), row)
        kept.addresses = sorted({*kept.addresses, *row.addresses})
    return [merged[key] for key in sorted(merged)]
