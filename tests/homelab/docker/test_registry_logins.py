"""Which login is taken from the host user's config.json."""

import base64
import json
import subprocess
import sys

import pytest

from opsgate_homelab.docker.client import engine_of

HUB = "https://index.docker.io/v1/"
SAVED = {"auth": base64.b64encode(b"me:s3:cret").decode()}
LOGIN = {"username": "me", "password": "s3:cret"}


@pytest.mark.parametrize(
    ("image", "auths", "expected"),
    [
        ("nginx:1", {HUB: SAVED}, {**LOGIN, "serveraddress": HUB}),
        ("docker.io/me/app", {"docker.io": SAVED, "other.example.com": {"auth": "?"}}, {**LOGIN, "serveraddress": HUB}),
        ("example.com:5000/app", {"https://example.com:5000": SAVED}, {**LOGIN, "serveraddress": "example.com:5000"}),
        ("nginx", {HUB: {"auth": "", "identitytoken": "t"}}, {"identitytoken": "t", "serveraddress": HUB}),
        ("example.com/app", {HUB: SAVED}, None),
        ("nginx", {HUB: {}}, None),
        ("nginx", None, None),
    ],
)
async def test_only_the_login_for_the_images_registry_is_sent(make_gateway, fake_engine, home, image, auths, expected):
    (home / ".docker").mkdir()
    (home / ".docker/config.json").write_text(json.dumps({"auths": auths, "credHelpers": None}))
    gateway = make_gateway({"hosts": [{"name": "local", "docker": fake_engine("web").path}]})
    engine = await engine_of(gateway.gateway.context().machine("local"))
    header = (await engine.registry_auth(image)).get("X-Registry-Auth")
    assert (json.loads(base64.urlsafe_b64decode(header)) if header else None) == expected


def test_the_docker_package_is_imported_on_first_use_and_off_the_event_loop(fake_engine):
    program = """
import asyncio, sys, threading
from opsgate import Gateway

def report(event, arguments):
    if event == "import" and arguments[0] == "docker.auth":
        print("on the loop" if threading.current_thread() is threading.main_thread() else "in a thread")

async def main():
    async with Gateway({"hosts": [{"name": "local", "docker": sys.argv[1]}]}) as gateway:
        import opsgate_homelab.actions.flux.docker.images
        from opsgate_homelab.docker.client import engine_of
        print("started")
        await (await engine_of(gateway.context().machine("local"))).registry_auth("nginx")

sys.addaudithook(report)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program, fake_engine("web").path], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", "in a thread"], done.stderr
