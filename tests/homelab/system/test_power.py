"""host.reboot and host.wake. Only lab hosts are rebooted, and wake packets go to a loopback port."""

import asyncio
import socket

import pytest

from opsgate_homelab.settings import Wake
from opsgate_homelab.system import wake
from tests.support.lab import IMAGE

ASK = {"policy": {"write": "ask", "destroy": "ask"}}
MAC = "02:00:00:00:00:01"
PACKET = b"\xff" * 6 + b"\x02\x00\x00\x00\x00\x01" * 16


async def test_the_gateways_own_machine_is_refused_under_any_name(sshd, make_gateway):
    gateway = make_gateway({"hosts": ["local", sshd.name], **ASK})
    for host in ("local", sshd.name):
        reply = await gateway.call("flux.host.reboot", host=host, dry_run=True)
        assert reply.error.kind == "denied" and "the gateway runs on" in reply.error.message


async def test_so_is_the_host_of_its_lxc_container(admin, holds_gateway):
    reply = await admin.call("flux.host.reboot", dry_run=True)
    assert reply.error.kind == "denied" and "the gateway runs on" in reply.error.message


async def test_a_reboot_reports_what_did_not_come_back_and_that_stops_the_rest(lab, make_gateway, unit):
    gateway = make_gateway(lab.config(*({"name": name, "sudo": True} for name in lab.names)))
    unit("boot-by-hand", "ExecStart=sleep 999")
    unit("boot-broken", "ExecStartPre=test -e /run/boot-test\nExecStart=sleep 999")
    unit("boot-slow", "ExecStartPre=sh -c 'test -e /run/boot-test || sleep 3'\nExecStart=sleep 999")
    other_boot = lab.boot_id(lab.two)
    try:
        lab.sh(
            lab.one,
            f"""set -e; touch /run/boot-test; systemctl enable --now boot-broken boot-slow; systemctl start boot-by-hand
            mkdir /mnt/boot-test; mount --bind /lab /mnt/boot-test
            docker run -d --init --name boot-once {IMAGE} sleep 999
            docker run -d --init --name boot-always --restart always {IMAGE} sleep 999""",
        )
        plan = await gateway.ok("flux.host.reboot", host=lab.one, dry_run=True)
        assert plan["warnings"][0].endswith("unit boot-by-hand.service, container boot-once.")
        answer = await gateway.fails("flux.host.reboot", "failed", host=",".join(lab.names))
        first, second = answer["items"]
        assert [(row["name"], row["starts_at_boot"]) for row in first["not_running"]] == [
            ("boot-broken.service", True),
            ("boot-by-hand.service", False),
            ("boot-once", False),
            ("/mnt/boot-test", False),
        ]
        assert second["outcome"] == "skipped" and lab.boot_id(lab.two) == other_boot
    finally:
        lab.wait_until_ready(lab.one)
        lab.sh(lab.one, "docker rm -f boot-once boot-always; umount /mnt/boot-test; rmdir /mnt/boot-test")
        lab.sh(lab.one, "rm -f /run/boot-test")


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [("echo Operation inhibited >&2; exit 1", "failed", "Operation inhibited"), ("exit", "timeout", "not gone down")],
)
async def test_a_host_that_does_not_reboot_is_a_failure(lab, make_gateway, answer, kind, words):
    gateway = make_gateway(lab.config({"name": lab.one, "sudo": True}, limits={"job_timeout": 1}))
    script = f'#!/bin/sh\nif [ "$1" = reboot ]; then {answer}; fi\nexec /usr/bin/systemctl "$@"\n'
    try:
        lab.sh(lab.one, "cat >/usr/local/bin/systemctl; chmod +x /usr/local/bin/systemctl", stdin=script)
        assert words in (await gateway.fails("flux.host.reboot", kind))["error"]["message"]
    finally:
        lab.sh(lab.one, "rm /usr/local/bin/systemctl")


async def test_a_host_that_is_installing_packages_is_not_rebooted(lab, admin):
    try:
        lab.sh(lab.one, "cp /usr/bin/sleep /usr/local/bin/rpm; systemd-run -u busy -p Type=exec /usr/local/bin/rpm 99")
        error = (await admin.fails("flux.host.reboot", "failed", dry_run=True))["error"]
        assert "rpm is running" in error["message"]
    finally:
        lab.sh(lab.one, "systemctl stop busy; rm /usr/local/bin/rpm")


@pytest.fixture
def card():
    """The network card of a host that sleeps."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(30)
        yield listener


def wake_key(card, **more):
    return {"mac": MAC, "address": "127.0.0.1", "port": card.getsockname()[1], **more}


@pytest.mark.parametrize("via", [None, "pi"])
async def test_a_host_is_woken_and_then_left_alone(make_sshd, make_gateway, card, via):
    nas, pi = make_sshd("nas"), make_sshd("pi")
    gateway = make_gateway({"hosts": [{"name": "nas", "sleeps": True, "wake": wake_key(card, via=via)}, "pi"]})
    nas.stop_listening()
    call = asyncio.create_task(gateway.ok("flux.host.wake", host="nas"))
    assert await asyncio.to_thread(card.recv, 200) == PACKET
    nas.restart()
    assert (await call)["outcome"] == "done" and bool(pi.connections) == bool(via)
    assert (await gateway.ok("flux.host.wake", host="nas"))["outcome"] == "unchanged"


async def test_perl_sends_the_same_packet(make_gateway, card, monkeypatch):
    monkeypatch.delitem(wake._SENDERS, "python3")
    local = make_gateway().gateway.context().machine("local")
    argv = await wake.send_command(local, Wake(**wake_key(card, mac="02-00-00-00-00-01")))
    await local.run(argv)
    assert argv[0] == "perl" and card.recv(200) == PACKET


async def test_each_way_of_not_waking_has_its_own_answer(make_gateway, card, closed_port):
    down = {"address": "127.0.0.1", "port": closed_port}
    hosts = [
        {"name": "plain", **down},
        {"name": "deaf", **down, "wake": wake_key(card)},
        {"name": "far", **down, "wake": wake_key(card, via="plain")},
        {"name": "typo", **down, "wake": wake_key(card, via="nobody")},
    ]
    gateway = make_gateway({"hosts": hosts})
    for host, kind, words in [
        ("plain", "unreachable", "no MAC address"),
        ("deaf", "timeout", "did not answer within 1 s"),
        ("far", "unreachable", "woken from plain, which does not answer"),
        ("typo", "invalid_input", "nobody, which is not another known host"),
    ]:
        assert words in (await gateway.fails("flux.host.wake", kind, host=host, wait_seconds=1))["error"]["message"]
