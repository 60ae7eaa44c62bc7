"""Asking a registry from a host: the lab's own, and servers on loopback for what that one does not do."""

import base64
import json
import ssl
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.registries.lookups import Registries
from opsgate_homelab.rollout.registry import check_images
from tests.homelab.compose.stacks import GOOD, release, service
from tests.homelab.docker.conftest import fake_engine

__all__ = ["fake_engine"]

DIGEST = "sha256:" + "a" * 64
SAVED = base64.b64encode(b"me:s3cret").decode()
VERSION = "org.opencontainers.image.version"


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # the client left
            super().handle()

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.login = self.headers.get("Authorization")
        self.server.seen.append(self)
        status, headers, body = self.server.respond(self)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = answer


@pytest.fixture
def serve(tmp_path):
    """`serve(respond)` starts a server, with its `address` and the requests that it has `seen`."""

    def start(respond, tls=False):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out cert"
            subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.respond, server.seen, server.address = respond, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def ask(make_gateway, fake_engine, sshd):
    """`await ask(server, login)` gives the `Registries` of an SSH host that has that login for the server."""

    async def connect(server, login=None, **limits):
        (sshd.home / ".docker").mkdir(exist_ok=True)
        (sshd.home / ".docker/config.json").write_text(json.dumps({"auths": {server.address: login or {}}}))
        gateway = make_gateway({"hosts": [{"name": "box", "docker": fake_engine("web").path}], "limits": limits})
        return Registries(await engine_of(gateway.gateway.context().machine("box")))

    return connect


def listing(request):
    return 200, {"Docker-Content-Digest": DIGEST}, {"tags": ["1"]}


@pytest.mark.parametrize("login", [{}, {"auth": SAVED}, {"auth": "", "identitytoken": "again"}])
async def test_the_login_goes_to_the_token_service_alone_and_pages_are_followed(ask, serve, login):
    tokens, other = serve(lambda _: (200, {}, {"access_token": "granted"})), serve(listing)

    def respond(request):
        if request.login != "Bearer granted":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{tokens.address}/t",service="a, b",x='}, {}
        if request.command == "HEAD":
            return 307, {"Location": f"http://{other.address}/moved"}, {}
        if "last=2" in request.path:
            return 200, {}, {"tags": ["3"]}
        return 200, {"Link": f'<http://{other.address}/v2/me/app/tags/list?last=2>; rel="next"'}, {"tags": ["1", "2"]}

    registry = serve(respond)
    registries, name = await ask(registry, login), f"{registry.address}/me/app:1"
    assert (await registries.tags(name)).tags == ["1", "2", "3"]
    assert await registries.digest(name) == DIGEST
    [asked] = tokens.seen
    wanted = parse_qs(asked.body or urlsplit(asked.path).query)
    assert (wanted["service"], wanted["scope"]) == (["a, b"], ["repository:me/app:pull"])
    assert asked.login == (f"Basic {SAVED}" if login.get("auth") else None)
    assert wanted.get("refresh_token", [None]) == [login.get("identitytoken")]
    assert {request.login for request in registry.seen} == {None, "Bearer granted"}
    assert [(request.path, request.login) for request in other.seen] == [("/moved", None)]


async def test_a_registry_with_tls_that_checks_the_password_itself(ask, serve):
    challenge = 401, {"WWW-Authenticate": 'Basic realm="r"'}, {}
    registry = serve(lambda request: listing(request) if request.login == f"Basic {SAVED}" else challenge, tls=True)
    assert await (await ask(registry, {"auth": SAVED})).digest(f"{registry.address}/app:1") == DIGEST


async def test_what_the_host_cannot_reach_the_gateway_does_not_try(ask, serve, sshd):
    registry, sshd.forwards_ports = serve(listing), False
    assert "does not forward" in (await (await ask(registry)).tags(f"{registry.address}/app")).trouble
    assert not registry.seen


async def test_away_from_loopback_only_the_engines_settings_allow_plain_http(ask, serve, monkeypatch):
    plain, listed, self_signed = serve(listing), serve(listing), serve(listing, tls=True)

    async def info(*_):
        return {"RegistryConfig": {"IndexConfigs": {listed.address: {"Secure": False}}}}

    monkeypatch.setattr(Engine, "get", info)
    for module in ("network", "repository"):
        monkeypatch.setattr(f"opsgate_homelab.registries.{module}.is_loopback", lambda _: False)
    registries = await ask(plain)
    assert await registries.digest(f"{listed.address}/app:1") == DIGEST
    assert await registries.digest(f"{plain.address}/app:1") is None
    assert "does not trust its certificate" in (await registries.tags(f"{self_signed.address}/app")).trouble
    assert not plain.seen and not self_signed.seen


async def test_no_login_follows_a_redirect_or_a_strangers_challenge(ask, serve):
    stranger = serve(lambda _: (401, {"WWW-Authenticate": f'Bearer realm="http://{stranger.address}/t"'}, {}))
    moved = 307, {"Location": f"http://{stranger.address}/"}, {}
    tokens = serve(lambda _: moved)
    challenge = 401, {"WWW-Authenticate": f'Bearer realm="http://{tokens.address}/t"'}, {}
    registry = serve(lambda request: moved if "/moved/" in request.path else challenge)
    registries = await ask(registry, {"auth": SAVED})
    assert "HTTP 401" in (await registries.tags(f"{registry.address}/moved")).trouble
    assert "token service" in (await registries.tags(f"{registry.address}/app")).trouble
    assert [request.login for request in stranger.seen] == [None]


async def test_a_registry_that_will_not_list_is_given_up_with_the_reason(ask, serve):
    answers = {
        "403": (403, {}, {}),
        "json": (200, {}, b"<html>"),
        "list": (200, {}, {"tags": 7}),
        "mib": (200, {}, b" " * 5_000_000),
        "more": (200, {"Link": '</?last=1>; rel="next"'}, {"tags": ["1"]}),
        "login": (401, {"WWW-Authenticate": "Basic"}, {}),
        "safe": (401, {"WWW-Authenticate": 'Bearer realm="file:///token"'}, {}),
    }
    registry = serve(lambda request: answers[request.path.split("/")[2]])
    registries = await ask(registry)
    for word in answers:
        assert word in (await registries.tags(f"{registry.address}/{word}")).trouble.lower()
        assert await registries.digest(f"{registry.address}/{word}") is None


async def test_a_silent_registry_is_given_up(ask, serve, monkeypatch):
    over = threading.Event()
    registry = serve(lambda request: over.wait() and listing(request))
    monkeypatch.setattr("opsgate_homelab.registries.lookups.MAX_SECONDS", 0.2)
    try:
        assert "did not finish" in (await (await ask(registry)).tags(f"{registry.address}/app")).trouble
    finally:
        over.set()


async def test_outdated_names_newer_tags_and_fetches_no_manifest(ops, lab, docker, project, monkeypatch):
    latest = docker.build("db", GOOD, f"LABEL {VERSION}=16.3.1")
    repository = latest.removesuffix(":latest")
    tags = "16.3 16.4 17.0 17.1-alpine"
    lab.sh(lab.one, f"for t in {tags}; do docker tag {latest} {repository}:$t; docker push {repository}:$t; done")
    shop = project("shop").define({"db": service(f"{repository}:16.3")}).up()
    paths, stream = [], Engine.stream
    monkeypatch.setattr(Engine, "stream", lambda *args, **more: paths.append(args[2]) or stream(*args, **more))
    for action, arguments in (("compose", shop.at), ("container", {"container_id": shop.ids()["db"]})):
        [row] = (await ops.ok(f"flux.{action}.outdated", **arguments))["items"]
        assert (row["status"], row["version"], row["newer_tags"]) == ("current", "16.3.1", ["16.4", "17.0"])
    assert paths and not [path for path in paths if "distribution" in path]

    async def refuse(*_):
        raise ConnectionRefusedError

    monkeypatch.setattr("opsgate_homelab.registries.network._HostBackend._connect", refuse)
    monkeypatch.setattr("opsgate_homelab.registries.network._HostStream.get_extra_info", lambda *_: True)
    [row] = (await ops.ok("flux.compose.outdated", **shop.at))["items"]
    assert (row["status"], row["newer_tags"]) == ("current", []) and "cannot connect" in row["detail"]


async def test_the_newer_images_version_is_fetched_only_when_asked_for(ops, lab, docker):
    image = docker.build("web", GOOD, f"LABEL {VERSION}=1.0")
    name = docker.run("web", image=image)
    release(docker, "web", GOOD, f"LABEL {VERSION}=1.1")
    engine = await engine_of(ops.gateway.context().machine(lab.one))

    async def versions(**options):
        [check] = (await check_images(engine, [await engine.find(name)], **options)).values()
        return check.status, check.version, check.latest_version

    assert await versions() == ("outdated", "1.0", "")
    assert await versions(versions=True) == ("outdated", "1.0", "1.1")
    docker(f"pull {image}")
    assert await versions() == ("outdated", "1.0", "1.1")
