from pydantic import Field

from opsgate import HostInput, Machine
from opsgate_homelab.health.probing import NO_SITE, ProbeResult, probe_port
from opsgate_homelab.tools import scout


class ProbeInput(HostInput):
    port: int = Field(ge=1, le=65535)
    path: str = Field("/", max_length=2000)
    name: str = Field(NO_SITE, max_length=253, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")


@scout.read("probe")
async def probe(machine: Machine, params: ProbeInput) -> ProbeResult:
    """Test a port on the host itself: TCP, HTTP status and certificate expiry.

    It connects to the host's loopback, so a service that listens only on another address shows as closed. It sends
    one GET for `path`, over TLS if the port speaks it, and follows no redirect. `name` is the site to ask a reverse
    proxy for. The certificate is shown, not verified.
    """
    found = await probe_port(machine, params.port, site=params.name, path=params.path)
    if found.state != "open":
        machine.context.note("flux host ports shows what listens on other addresses.")
    return found
