"""The check of certificates on published ports."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from opsgate import together
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.docker.sites import site_names
from opsgate_homelab.health.findings import Checkup, Severity
from opsgate_homelab.health.ports import ServedPort, published_ports
from opsgate_homelab.health.probing import NO_SITE, RENEW_DAYS, Certificate, ProbeResult, probe_port
from opsgate_homelab.health.verdicts import Verdicts, kept_verdicts
from opsgate_homelab.system.formatting import clipped, counted, format_duration

MOST_HANDSHAKES = 60
HANDSHAKE_SECONDS = 1
SOUND_SECONDS = 3600
NO_TLS_SECONDS = 86400
STARTING_SECONDS = 300
"""A port with nothing behind it, or one that gives no answer, may still be starting."""


class _Target(NamedTuple):
    container: ContainerSummary
    port: ServedPort
    site: str

    @property
    def basis(self) -> object:
        return self.container.id, self.port.number, self.site


async def check_certificates(checkup: Checkup, engine: Engine, rows: Sequence[ContainerSummary]) -> None:
    """A reverse proxy has a certificate for each site, so port 443 is asked for every name in the host's labels."""
    ports = [(row, port) for row in rows for port in published_ports(row) if port.may_be_web and port.inner != 80]
    if elsewhere := [f"{port.address}:{port.number}" for _, port in ports if port.address and port.is_https]:
        checkup.skipped[f"the certificate at {', '.join(elsewhere)}"] = "only ports on loopback are probed"
    ports = [(row, port) for row, port in ports if not port.address]
    if not ports:
        return
    names = await site_names(engine, rows) if any(port.is_https for _, port in ports) else {}
    sites = _sites(names, rows)
    targets = [_Target(row, port, site) for row, port in ports if port.is_https for site in sites or [NO_SITE]]
    targets += [_Target(row, port, NO_SITE) for row, port in ports if not port.is_https]
    await _check_targets(checkup, targets)


async def check_sites(
    checkup: Checkup, engine: Engine, rows: Sequence[ContainerSummary], all_rows: Sequence[ContainerSummary]
) -> None:
    """The certificates with which a proxy serves some of the host's containers. For the proxy itself, that is all."""
    ports = [(row, port) for row in all_rows for port in published_ports(row) if port.is_https and not port.address]
    if ports:
        names = await site_names(engine, all_rows)
        targets = [
            _Target(proxy, port, site)
            for proxy, port in ports
            for site in _sites(names, all_rows if proxy in rows else rows)
        ]
        await _check_targets(checkup, targets)


def judge_certificate(checkup: Checkup, subject: str, answer: ProbeResult, site: str) -> None:
    """A certificate that covers many sites is reported once."""
    cert = answer.certificate
    if not cert or _seconds_until_due(cert) > 0:
        return
    left = (cert.expires - datetime.now(UTC)).total_seconds()
    when = f"expires in {format_duration(left)}" if left > 0 else f"expired {format_duration(-left)} ago"
    which = f"the certificate for {clipped(' '.join(cert.names[:3])) or 'no name'} on port {answer.port} "
    if not any(finding.evidence.startswith(which) for finding in checkup.findings):
        severity: Severity = "warning" if left > 0 else "critical"
        evidence = f"{which}{when}, on {cert.expires:%Y-%m-%d}; issued by {checkup.quote(cert.issuer, 80)}"
        checkup.add(severity, "certificate", subject, evidence, "scout.probe", port=str(answer.port), name=site)


def _sites(names: Mapping[str, list[str]], rows: Sequence[ContainerSummary]) -> list[str]:
    running = (row for row in rows if row.state == "running")
    return sorted({name for row in running for name in names.get(row.id, ()) if not name.startswith("*")})


async def _check_targets(checkup: Checkup, targets: Sequence[_Target]) -> None:
    async with kept_verdicts(checkup.machine, "certificates") as verdicts:
        due = [target for target in targets if not verdicts.get(target.basis)]
        if later := due[MOST_HANDSHAKES:]:
            checkup.skipped[counted(len(later), "more certificate")] = "the next triage goes on with them"
        answers = await together(_handshake(checkup, target, verdicts) for target in due[:MOST_HANDSHAKES])
    for target, answer in zip(due, answers, strict=False):
        judge_certificate(checkup, target.container.name, answer, target.site)


async def _handshake(checkup: Checkup, target: _Target, verdicts: Verdicts) -> ProbeResult:
    """A certificate that is due gets no verdict, so that its renewal shows at once."""
    began, seconds = time.monotonic(), HANDSHAKE_SECONDS * (3 if target.port.is_https else 1)
    answer = await probe_port(checkup.machine, target.port.number, site=target.site, mode="tls", seconds=seconds)
    if answer.certificate:
        if (left := _seconds_until_due(answer.certificate)) > 0:
            verdicts.keep(target.basis, min(left, SOUND_SECONDS))
    elif answer.state != "open" or answer.hangs_up or answer.protocol == "tls":
        verdicts.keep(target.basis, STARTING_SECONDS)
    else:
        was_silent = time.monotonic() - began >= seconds
        verdicts.keep(target.basis, SOUND_SECONDS if was_silent else NO_TLS_SECONDS)
    return answer


def _seconds_until_due(cert: Certificate) -> float:
    """Some authorities, such as Caddy's own, issue for hours or days. Those are renewed with a third of that left."""
    notice, life = timedelta(days=RENEW_DAYS), cert.expires - cert.issued
    if life < 3 * notice and not cert.is_self_signed:
        notice = life / 6
    return (cert.expires - notice - datetime.now(UTC)).total_seconds()
