"""A stack that runs on one host wins over the files that it left on another."""

import pytest

from tests.homelab.compose.stacks import service


async def test_the_running_stack_is_meant_until_both_hosts_have_containers(lab, docker, project, make_gateway):
    if lab.one == lab.two:
        pytest.skip("needs two hosts of a kind")
    services = {"web": service(network_mode="none")}
    left, running = project("shop", lab.one).define(services), project("shop", lab.two).define(services).up()
    hosts = ({"name": name, "compose_paths": [f"~/{docker.prefix}"]} for name in lab.names)
    gateway, name = make_gateway(lab.config(*hosts)), running.name

    for read in ("status", "config", "logs"):
        text = await gateway.text(f"flux.compose.{read}", project=name)
        assert f"It is also on {lab.one}, where it does not run" in text, text
    assert (await gateway.ok("flux.compose.status", project=name))["host"] == lab.two
    for change in ("restart", "recreate"):
        assert (await gateway.ok(f"flux.compose.{change}", project=name))["host"] == lab.two
    assert (await gateway.ok("flux.compose.up", project=name))["outcome"] == "unchanged" and left.ids() == {}

    assert (await gateway.ok("flux.compose.up", **left.at))["host"] == lab.one
    left.sh("docker compose stop")
    await gateway.fails("flux.compose.status", "ambiguous", project=name)
    await gateway.fails("flux.compose.restart", "ambiguous", project=name)
