"""Which ports a container or a unit has, and whether a probe may speak to them."""

import re
from typing import NamedTuple

from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.system.scripts import ScriptOutput

# With -e, ss names each socket's control group, and needs no root for that.
READ_LISTENERS = "ss -Hltne"
NO_LISTENERS = "`ss` did not list them"

_OTHER_PROTOCOLS = {
    *(21, 22, 23, 25, 53, 110, 139, 143, 389, 445, 515, 587, 1433, 1883, 2049, 3306, 3389, 5432, 5672, 5900),
    *(6379, 6881, 9100, 11211, 22000, 25565, 27017, 51413),
}
"""These log a stranger's bytes as an attack, or print them. MySQL bars an address after 100 broken handshakes."""
_COVER_LOOPBACK = {"", "*", "0.0.0.0", "::", "127.0.0.1", "::1"}
_LISTENER = re.compile(r"LISTEN +\d+ +\d+ +\[?(\S*?)\]?(?:%\S+)?:(\d+) .* cgroup:(\S+).*")


class ServedPort(NamedTuple):
    number: int
    """On the host."""
    inner: int
    """In the container, where the number tells the protocol."""
    address: str
    """Empty if the host's loopback reaches it. Otherwise it cannot be probed."""

    @property
    def may_be_web(self) -> bool:
        return self.inner not in _OTHER_PROTOCOLS

    @property
    def is_https(self) -> bool:
        return 443 in (self.number, self.inner)


def published_ports(row: ContainerSummary) -> list[ServedPort]:
    """A running container's TCP ports."""
    ports = (port for port in row.ports if port.public_port and port.type == "tcp" and row.state == "running")
    return _once_each([_served(port.public_port, port.private_port, port.ip) for port in ports])


def listening_ports(listeners: ScriptOutput, owner: str) -> list[ServedPort]:
    """Those of a unit, or of a container on the host's network, by the unit's name or the container's id."""
    groups = {owner, f"docker-{owner}.scope", f"libpod-{owner}.scope"}
    found = filter(None, map(_LISTENER.fullmatch, listeners.lines))
    return _once_each([_served(int(row[2]), int(row[2]), row[1]) for row in found if groups & set(row[3].split("/"))])


def _served(number: int, inner: int, address: str) -> ServedPort:
    return ServedPort(number, inner, "" if address in _COVER_LOOPBACK else address)


def _once_each(ports: list[ServedPort]) -> list[ServedPort]:
    """A port is listed for each of its addresses. Loopback wins."""
    return sorted({port.number: port for port in sorted(ports, reverse=True)}.values())
