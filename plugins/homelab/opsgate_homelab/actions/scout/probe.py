import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import quote

from pydantic import Field

from opsgate import HostInput, HostResult, Machine, Result
from opsgate_homelab.tools import scout

WAIT_SECONDS = 3
"""For the TLS handshake, and for the HTTP answer. A server of another protocol may never reply to either."""
BANNER_SECONDS = 0.1
RENEW_DAYS = 14

StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ProbeInput(HostInput):
    port: int = Field(ge=1, le=65535)
    path: str = Field("/", max_length=2000)
    name: str = Field("localhost", max_length=253, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")


class Certificate(Result):
    names: list[str]
    issuer: str
    expires: datetime
    days_left: int


class ProbeResult(HostResult):
    port: int
    state: Literal["open", "closed", "silent"]
    protocol: Literal["tcp", "tls", "http", "https"] | None = None
    status: int | None = None
    location: str | None = None
    ms: int | None = None
    banner: str | None = None
    certificate: Certificate | None = None

    def text(self) -> str:
        if self.state != "open":
            return f"{self.host}:{self.port} {self.state} on loopback"
        parts = [f"{self.host}:{self.port} open"]
        if self.status:
            redirect = f" to {self.location}" if self.location else ""
            parts.append(f"{self.protocol} {self.status} in {self.ms} ms{redirect}")
        elif self.banner:
            parts.append(f"{self.protocol}, says {self.banner!r}")
        else:
            parts.append(f"{self.protocol}, no HTTP answer")
        if cert := self.certificate:
            if cert.days_left < 0:
                left = "EXPIRED"
            elif cert.days_left < RENEW_DAYS:
                left = f"{cert.days_left} days, SOON"
            else:
                left = f"{cert.days_left} days"
            parts.append(f"certificate for {' '.join(cert.names[:5])} by {cert.issuer}")
            parts.append(f"until {cert.expires:%Y-%m-%d} ({left})")
        return ", ".join(parts)


@scout.read("probe")
async def probe(machine: Machine, params: ProbeInput) -> ProbeResult:
    """Test a port on the host itself: TCP, HTTP status and certificate expiry.

    It connects to the host's loopback, so a service that listens only on another address shows as closed. It sends
    one GET for `path`, over TLS if the port speaks it, and follows no redirect. `name` is the site to ask a reverse
    proxy for. The certificate is shown, not verified.
    """
    found = ProbeResult(port=params.port, state="open", protocol="tcp")
    try:
        async with _connected(machine, params.port) as streams:
            # SSH, SMTP and MySQL speak first, and would log anything sent to them as an attack.
            if banner := await _first_bytes(streams[0]):
                found.banner = _printable(banner)
                return found
            if await _start_tls(streams[1], params.name, found):
                await _http_get(streams, params, found)
                return found
        async with _connected(machine, params.port) as streams:
            await _http_get(streams, params, found)
    except OSError as error:
        machine.context.note("flux host ports shows what listens on other addresses.")
        return ProbeResult(port=params.port, state="silent" if isinstance(error, TimeoutError) else "closed")
    return found


@asynccontextmanager
async def _connected(machine: Machine, port: int) -> AsyncIterator[StreamPair]:
    async with asyncio.timeout(machine.context.limits.timeout):
        reader, writer = await machine.executor.connect(port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def _first_bytes(reader: asyncio.StreamReader) -> bytes:
    with suppress(OSError):
        return await asyncio.wait_for(reader.read(200), BANNER_SECONDS)
    return b""


def _printable(data: bytes) -> str:
    return "".join(filter(str.isprintable, data.partition(b"\n")[0].decode(errors="ignore")))[:200]


async def _start_tls(writer: asyncio.StreamWriter, name: str, found: ProbeResult) -> bool:
    import ssl

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # so that an expired one is shown too
    try:
        await writer.start_tls(tls, server_hostname=name, ssl_handshake_timeout=WAIT_SECONDS)
    except OSError as error:
        # An alert is a TLS server's way to refuse, as Caddy does for a site that it does not serve.
        if "ALERT" not in (reason := getattr(error, "reason", None) or ""):
            return False
        found.banner = f"{reason}; try the site's `name`"
    else:
        found.certificate = _certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
    found.protocol = "tls"
    return True


def _certificate(der: bytes) -> Certificate:
    from cryptography import x509

    cert = x509.load_der_x509_certificate(der)
    names = [str(part.value) for part in cert.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    with suppress(x509.ExtensionNotFound):
        names = [str(name.value) for name in cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value]
    expires = cert.not_valid_after_utc
    days_left = (expires - datetime.now(UTC)).days
    return Certificate(names=names[:20], issuer=cert.issuer.rfc4514_string(), expires=expires, days_left=days_left)


async def _http_get(streams: StreamPair, params: ProbeInput, found: ProbeResult) -> None:
    reader, writer = streams
    if found.protocol == "tls" and not found.certificate:
        return
    path = quote("/" + params.path.removeprefix("/"), safe="/?&=%:@+,;")
    site = params.name if params.port in (80, 443) else f"{params.name}:{params.port}"
    started = time.monotonic()
    writer.write(f"GET {path} HTTP/1.1\r\nHost: {site}\r\nUser-Agent: opsgate\r\nConnection: close\r\n\r\n".encode())
    with suppress(OSError, ValueError):
        async with asyncio.timeout(WAIT_SECONDS):
            first = await reader.readline()
            if not first.startswith(b"HTTP/"):
                found.banner = _printable(first) or None
                return
            found.status = int(first.partition(b" ")[2][:3])
            found.protocol = "https" if found.certificate else "http"
            found.ms = round((time.monotonic() - started) * 1000)
            while header := (await reader.readline()).strip():
                if header.lower().startswith(b"location:"):
                    found.location = _printable(header.partition(b":")[2].strip())
