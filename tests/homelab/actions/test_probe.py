import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@pytest.fixture(params=["local", "box"])
def probing(request, make_gateway, sshd):
    return make_gateway({"hosts": [request.param]})


@pytest.fixture
async def serve():
    """`await serve(answer)` gives the port of a server that keeps each request in `serve.requests`."""
    servers = []

    async def start(answer, *, greeting=b"", **options):
        async def talk(reader, writer):
            writer.write(greeting)
            start.requests.append(await reader.read(4096))
            writer.write(answer)
            writer.close()

        servers.append(await asyncio.start_server(talk, "127.0.0.1", **options))
        return servers[-1].sockets[0].getsockname()[1]

    start.requests = []
    yield start
    for server in servers:
        server.close()


async def probe(gateway, **arguments):
    [found] = (await gateway.ok("scout.probe", **arguments))["items"]
    return found


def tls(folder, days_left):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Test")
    ends = now + timedelta(days=days_left, hours=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=99), ends)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("app.example.com")]), critical=False)
    pem = serialization.Encoding.PEM
    (folder / "tls.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem")
    return context


async def test_http_status_and_a_path_that_stays_a_path(probing, serve):
    port = await serve(b"HTTP/1.1 302 Found\r\nlocation: /login\r\n\r\n")
    found = await probe(probing, port=port, path="a b\r\nX: é?q=1")
    assert [found[key] for key in ("state", "protocol", "status", "location")] == ["open", "http", 302, "/login"]
    assert serve.requests[-1].startswith(b"GET /a%20b%0D%0AX:%20%C3%A9?q=1 HTTP/1.1\r\n")


@pytest.mark.parametrize(("days", "said"), [(40, "(40 days)"), (-2, "(EXPIRED)")])
async def test_certificate_expiry(probing, serve, home, days, said):
    port = await serve(b"HTTP/1.1 503 Busy\r\n\r\n", ssl=tls(home, days))
    found = await probe(probing, port=port, name="app.example.com")
    assert (found["protocol"], found["status"], found["certificate"]["days_left"]) == ("https", 503, days)
    assert found["certificate"]["names"] == ["app.example.com"] and b"Host: app.example.com" in serve.requests[0]
    assert said in await probing.text("scout.probe", port=port)


async def test_other_protocols_and_closed_ports(probing, serve, closed_port):
    found = await probe(probing, port=await serve(b"", greeting=b"220 mail\x1b\r\n"))
    assert (found["protocol"], found["banner"], found["status"]) == ("tcp", "220 mail", None)
    assert "open, tcp, no HTTP answer" in await probing.text("scout.probe", port=await serve(b""))
    assert (await probe(probing, port=closed_port))["state"] == "closed"


async def test_an_sshd_that_forwards_nothing_is_not_a_closed_port(make_gateway, sshd):
    sshd.forwards_ports = False
    answer = await make_gateway({"hosts": ["box"]}).fails("scout.probe", "failed", port=sshd.port)
    assert "AllowTcpForwarding" in answer["error"]["hint"]


async def test_probe_through_openssh(make_gateway, lab):
    gateway = make_gateway(lab.config(lab.one))
    assert (await probe(gateway, port=5000, path="/v2/nothing"))["status"] == 404
    assert (await probe(gateway, port=9))["state"] == "closed"
