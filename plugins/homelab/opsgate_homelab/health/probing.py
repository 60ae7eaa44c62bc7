"""Connecting to a port on a host's loopback, and learning what answers there."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import quote

from pydantic import Field

from opsgate import HostResult, Machine, Result

WAIT_SECONDS = 3
"""For the TLS handshake, and for the HTTP answer. A server of another protocol may never reply to either."""
BANNER_SECONDS = 0.1
RENEW_DAYS = 14
NO_SITE = "localhost"

StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]
ProbeMode = Literal["tcp", "tls", "http", "https", "any"]
"""What a probe sends: nothing, a handshake, a GET, both, or a GET in whichever way the port takes it."""


class Certificate(Result):
    names: list[str]
    issuer: str
    expires: datetime
    days_left: int
    issued: datetime = Field(exclude=True)
    is_self_signed: bool = Field(exclude=True)


class ProbeResult(HostResult):
    port: int
    state: Literal["open", "closed", "silent"]
    protocol: Literal["tcp", "tls", "http", "https"] | None = None
    status: int | None = None
    location: str | None = None
    ms: int | None = None
    banner: str | None = None
    certificate: Certificate | None = None
    hangs_up: bool = False
    """It closed the connection at once, as Docker's proxy does when nothing listens in the container."""
    mode: ProbeMode = Field("any", exclude=True)

    def text(self) -> str:
        if self.state != "open":
            return f"{self.host}:{self.port} {self.state} on loopback"
        parts = [f"{self.host}:{self.port} open"]
        if self.status:
            redirect = f" to {self.location}" if self.location else ""
            parts.append(f"{self.protocol} {self.status} in {self.ms} ms{redirect}")
        elif self.banner:
            parts.append(f"{self.protocol}, says {self.banner!r}")
        elif self.hangs_up:
            parts.append("but it hangs up at once, as when nothing listens behind a published port")
        elif self.mode != "tcp":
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


async def probe_port(
    machine: Machine,
    port: int,
    *,
    site: str = NO_SITE,
    path: str = "/",
    mode: ProbeMode = "any",
    seconds: float = WAIT_SECONDS,
) -> ProbeResult:
    """`seconds` is the wait for each answer."""
    found = ProbeResult(host=machine.name, port=port, state="open", protocol="tcp", mode=mode)
    try:
        async with _connected(machine, port) as streams:
            # SSH, SMTP and MySQL speak first, and would log anything sent to them as an attack.
            greeting = await _first_bytes(streams[0])
            if greeting is not None:
                found.banner = _printable(greeting) or None
                found.hangs_up = not greeting
                return found
            if mode == "http":
                await _http_get(streams, site, path, found, seconds)
            if mode in ("tcp", "http"):
                return found
            if await _start_tls(streams[1], site, found, seconds):
                if mode != "tls" and found.certificate:
                    await _http_get(streams, site, path, found, seconds)
                return found
        if mode == "any":
            async with _connected(machine, port) as streams:
                await _http_get(streams, site, path, found, seconds)
    except OSError as error:
        return ProbeResult(
            host=machine.name, port=port, state="silent" if isinstance(error, TimeoutError) else "closed"
        )
    return found


@asynccontextmanager
async def _connected(machine: Machine, port: int) -> AsyncIterator[StreamPair]:
    async with asyncio.timeout(machine.context.limits.timeout):
        reader, writer = await machine.executor.connect(port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def _first_bytes(reader: asyncio.StreamReader) -> bytes | None:
    """None if the server waits for the client, and empty if it has hung up."""
    try:
        return await asyncio.wait_for(reader.read(200), BANNER_SECONDS)
    except TimeoutError:
        return None
    except OSError:
        return b""


def _printable(data: bytes) -> str:
    return "".join(filter(str.isprintable, data.partition(b"\n")[0].decode(errors="ignore")))[:200]


async def _start_tls(writer: asyncio.StreamWriter, site: str, found: ProbeResult, seconds: float) -> bool:
    import ssl

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # so that an expired one is shown too
    try:
        await writer.start_tls(tls, server_hostname=site, ssl_handshake_timeout=seconds)
    except OSError as error:
        # An alert is a TLS server's way to refuse, as Caddy does for a site that it does not serve.
        if "ALERT" not in (reason := getattr(error, "reason", None) or ""):
            return False
        found.banner = f"{reason}; try the site's `name`"
    else:
        try:
            found.certificate = _certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
        except ValueError:  # OpenSSL takes some certificates that `cryptography` refuses
            found.banner = "its certificate is malformed"
    found.protocol = "tls"
    return True


def _certificate(der: bytes) -> Certificate:
    from cryptography import x509

    cert = x509.load_der_x509_certificate(der)
    names = [str(part.value) for part in cert.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    with suppress(x509.ExtensionNotFound):
        names = [str(name.value) for name in cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value]
    expires = cert.not_valid_after_utc
    return Certificate(
        names=names[:20],
        issuer=cert.issuer.rfc4514_string(),
        expires=expires,
        days_left=(expires - datetime.now(UTC)).days,
        issued=cert.not_valid_before_utc,
        is_self_signed=cert.issuer == cert.subject,
    )


async def _http_get(streams: StreamPair, site: str, path: str, found: ProbeResult, seconds: float) -> None:
    reader, writer = streams
    path = quote("/" + path.removeprefix("/"), safe="/?&=%:@+,;")
    if found.port not in (80, 443):
        site = f"{site}:{found.port}"
    started = time.monotonic()
    writer.write(f"GET {path} HTTP/1.1\r\nHost: {site}\r\nUser-Agent: opsgate\r\nConnection: close\r\n\r\n".encode())
    with suppress(OSError, ValueError):
        async with asyncio.timeout(seconds):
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
