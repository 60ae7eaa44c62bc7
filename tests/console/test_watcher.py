"""Findings that start and clear, look by look."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import expect

from opsgate import Finding, NextCall, Plugin
from opsgate.background.watcher import Watcher, advance
from opsgate.state.watchlist import id_of
from tests.console.sites import button, eventually


def finding(kind="disk_full", subject="/srv", severity="warning", host="local"):
    evidence = "its log says TOKEN=hunter2hunter2"
    return Finding(host=host, severity=severity, kind=kind, subject=subject, evidence=evidence, next=NextCall.of("a.b"))


DISK, DEAD = finding(), finding("unreachable", "local", "critical")


@given(st.lists(st.booleans(), max_size=30))
def test_it_stands_after_three_looks_in_a_row_and_clears_after_two(looks):
    watched, stands = [], False
    for number, is_there in enumerate(looks, 1):
        watched, cleared = advance(watched, {"": [DISK] if is_there else []}, 0)
        stood = stands
        stands = looks[:number][-2:] != [False] * 2 if stood else looks[:number][-3:] == [True] * 3
        assert any(each.is_confirmed for each in watched) == stands and bool(cleared) == (stood and not stands)


@pytest.fixture
def look(make_gateway, ntfy):
    """Looks so many times at a plugin that finds these, each time as a new gateway. Returns the new messages."""

    async def look(times, *found, **config):
        async def findings(context, hosts):
            if None in found:
                raise ConnectionError
            return found

        before = len(ntfy.messages())
        for _ in range(times):
            plugins = [Plugin("probe", findings=findings)]
            async with make_gateway({"notify": ntfy.url, "watch": {}, **config}, plugins=plugins).gateway as gateway:
                gateway.state.database.change("DELETE FROM turn")
                await Watcher(gateway.services).tick()
        return [message["message"] for message in ntfy.messages()[before:]]

    return look


async def test_a_finding_is_told_once_again_if_it_gets_worse_and_when_it_clears(look, gateway):
    quiet = finding("reboot_pending", severity="info")
    assert await look(2, DISK, quiet) == []
    assert await look(3, DISK, quiet) == ["Warning: /srv on local: disk full"]
    assert "hunter2" not in str(gateway.gateway.state.watchlist.all())
    assert await look(2, finding(severity="critical")) == ["Critical: /srv on local: disk full"]
    assert await look(1, DISK) == await look(1) == []
    assert await look(2) == ["Cleared: /srv on local: disk full"]


async def test_what_cannot_be_seen_neither_starts_nor_clears(look):
    assert len(await look(3, DISK)) == 1
    assert await look(3, None) == []
    containers = [finding("down", f"app{number}") for number in range(20)]
    assert await look(4, DEAD, *containers) == ["Critical: local does not answer"]
    assert await look(3, DISK) == ["local answers again"]
    [together] = await look(3, DISK, *containers)
    assert together.endswith("app7 on local: down\nand 12 more")


async def test_a_muted_finding_is_told_only_once_its_mute_has_ended(look, gateway):
    watchlist = gateway.gateway.state.watchlist
    watchlist.mute(id_of(DISK), 3600)
    assert await look(3, DISK) == await look(2) == await look(3, DISK) == []
    watchlist.mute(id_of(DISK), 0)
    assert len(await look(1, DISK)) == 1


async def test_a_host_that_has_left_the_config_is_dropped_in_silence(look, gateway):
    assert len(await look(3, finding(host="pi"), hosts=["pi"])) == 1
    assert await look(2) == [] and gateway.gateway.state.watchlist.all() == []


@pytest.fixture
def heartbeat():
    class Counting(BaseHTTPRequestHandler):
        def do_GET(self):
            server.beats.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Counting) as server:
        server.beats = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


async def test_one_process_watches_another_takes_over_and_a_finding_is_muted_on_the_phone(
    make_site, make_phone, ntfy, closed_port, heartbeat
):
    hosts = [
        {"name": name, "address": "127.0.0.1", "port": closed_port, "sleeps": name == "pi"} for name in ("nas", "pi")
    ]
    watch = {"every": "1s", "heartbeat": f"http://127.0.0.1:{heartbeat.server_port}/ping"}
    first = make_site({"hosts": hosts, "notify": ntfy.url, "watch": watch})
    await eventually(lambda: heartbeat.beats)
    second = make_site({"hosts": hosts, "notify": ntfy.url, "watch": watch})
    assert (await ntfy.message(1))["title"] == "Critical: nas does not answer"
    first.process.kill()
    await second.looks(4)
    assert len(ntfy.messages()) == 1 and set(heartbeat.beats) == {"/ping"}
    phone = await make_phone(second)
    await phone.get_by_role("link", name="Health").click()
    await expect(phone.get_by_text("Last looked just now")).to_be_visible()
    await button(phone, "Mute for 1 day").click()
    await expect(phone.get_by_text("Muted; that ends in 24 h")).to_be_visible()
    await button(phone, "Unmute").click()
    await expect(button(phone, "Mute for 1 day")).to_be_visible()


@pytest.mark.one_kind("old")
async def test_a_containers_finding_does_not_clear_while_docker_is_down(make_gateway, lab, docker):
    gateway, crashed = (
        make_gateway(lab.config(lab.one, watch={})).gateway,
        docker.run("app", script="exit 3", wait=True),
    )

    async def after_looks(times):
        for _ in range(times):
            gateway.state.database.change("DELETE FROM turn")
            await Watcher(gateway.services).tick()
        return {each.finding.subject for each in gateway.state.watchlist.all() if each.is_confirmed}

    assert crashed in await after_looks(3)
    try:
        lab.sh(lab.one, "systemctl stop docker.socket docker")
        assert {crashed, "docker"} <= await after_looks(3)
    finally:
        lab.sh(lab.one, "systemctl start docker")
    docker(f"rm {crashed}")
    assert not {crashed, "docker"} & await after_looks(2)
