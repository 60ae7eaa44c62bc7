"""Probing the ports of one container or unit, and judging what answers."""

from collections.abc import Sequence
from functools import partial

from opsgate import together
from opsgate_homelab.health.certificates import judge_certificate
from opsgate_homelab.health.findings import Checkup
from opsgate_homelab.health.ports import ServedPort
from opsgate_homelab.health.probing import NO_SITE, ProbeResult, probe_port
from opsgate_homelab.health.runner import checking
from opsgate_homelab.system.formatting import counted

MOST_PORTS = 8
ANSWER_SECONDS = 2


async def probe_ports(checkup: Checkup, subject: str, ports: Sequence[ServedPort]) -> list[ProbeResult]:
    """Only web servers are sent anything. One dead port beside live ones is no finding, since many go unused."""
    reachable = [port for port in ports if not port.address]
    if elsewhere := [f"{port.address}:{port.number}" for port in ports if port.address]:
        checkup.skipped[", ".join(elsewhere[:MOST_PORTS])] = "only ports on loopback are probed"
    if rest := reachable[MOST_PORTS:]:
        checkup.skipped[f"{counted(len(rest), 'more port')} of {subject}"] = "scout probe tests any port"
    answers: list[ProbeResult] = []
    if reachable:
        async with checking(checkup, "ports"):
            answers = await together(_probe(checkup, port) for port in reachable[:MOST_PORTS])
    for answer in answers:
        judge_certificate(checkup, subject, answer, NO_SITE)
        if answer.status and answer.status >= 500:
            evidence = f"port {answer.port} answers GET / with {answer.status}"
            checkup.add("warning", "http_error", subject, evidence, "scout.probe", port=str(answer.port))
    if answers and len(answers) == len(ports) and all(each.state != "open" or each.hangs_up for each in answers):
        evidence = f"it runs, and nothing answers on port {', '.join(str(answer.port) for answer in answers)}"
        checkup.add("warning", "port_dead", subject, evidence, "flux.host.ports")
    return answers


async def _probe(checkup: Checkup, port: ServedPort) -> ProbeResult:
    """Where the port's number does not tell whether it speaks TLS, both ways are tried at once."""
    probe = partial(probe_port, checkup.machine, port.number, seconds=ANSWER_SECONDS)
    if not port.may_be_web:
        return await probe(mode="tcp")
    if port.inner in (80, 443):
        return await probe(mode="http" if port.inner == 80 else "any")
    secure, plain = await together([probe(mode="https"), probe(mode="http")])
    return secure if secure.protocol in ("tls", "https") else plain
