"""A host key that a built-in plugin adds in a later release stays with an outside plugin that already has it."""

import pytest

import opsgate_homelab
from opsgate import BaseHandler, HostInput, HostKeys, HostResult, Machine, Plugin

power = BaseHandler("power", "Smart plugs.", scope="each")


class PowerHost(HostKeys):
    description: list[str] = []  # noqa: RUF012
    wake: str = "never"


class Plug(HostResult):
    description: list[str]
    wake: str


@power.read("show")
async def show(machine: Machine, params: HostInput) -> Plug:
    """The keys as this plugin has them."""
    keys = machine.host.keys(PowerHost)
    return Plug(description=keys.description, wake=keys.wake)


OUTSIDE = Plugin("power", [power], host_keys=PowerHost)


@pytest.mark.parametrize("plugins", [[opsgate_homelab.plugin, OUTSIDE], [OUTSIDE, opsgate_homelab.plugin]])
async def test_the_outside_plugin_loads_and_keeps_its_keys_whichever_comes_first(make_gateway, plugins):
    host = {"name": "box", "address": "local", "description": ["a", "b"], "wake": "07:00", "compose_paths": ["/srv"]}
    gateway = make_gateway({"hosts": [host]}, plugins=plugins)
    assert (await gateway.ok("power.show"))["items"] == [{"host": "box", "description": ["a", "b"], "wake": "07:00"}]
    assert [row["description"] for row in (await gateway.ok("scout.nodes"))["items"]] == [""]


async def test_a_key_that_does_not_give_way_is_still_in_use(make_gateway):
    class Greedy(HostKeys):
        compose_paths: str = ""

    gateway = make_gateway(plugins=[opsgate_homelab.plugin, Plugin("power", [power], host_keys=Greedy)])
    assert "host key compose_paths" in await gateway.text("gateway.status")
