"""Every action keeps to its budget of round trips."""

import os
import shutil

import pytest

from tests.registry.budgets import BUDGETS
from tests.registry.calls import CANNOT_SUCCEED, NEVER_APPLIED, arguments_for
from tests.support.round_trips import round_trips

__all__ = ["round_trips"]

ALLOW = {"policy": {"destroy": "allow"}}
FAILING = {*CANNOT_SUCCEED, "uv.project.build"}
"""The project has no build backend that is to be had without a network."""
FIRST = [
    *("flux.container.pause", "flux.container.resume", "flux.service.stop", "flux.service.start"),
    *("flux.compose.stop", "flux.compose.start"),
]
"""In this order, each of these finds something to do."""
LAST = ["flux.compose.down", "flux.compose.up", "flux.container.remove", "scout.remove", "scout.zfs.destroy"]


def actions_of(gateway, tools):
    handlers = gateway.gateway.registry.handlers
    return [action for tool in tools for action in handlers[tool].actions.values()]


async def count(gateway, round_trips, action, arguments):
    """The first call, a dry run, leaves open and known what a gateway in use has."""
    await gateway.call(action.full_name, **arguments, dry_run=True)
    with round_trips.counting():
        reply = await gateway.call(action.full_name, **arguments, dry_run=action.full_name in NEVER_APPLIED)
    assert reply.is_error == (action.full_name in FAILING), (action.full_name, reply.text[:500])
    return round_trips.count, reply


def over_budget(counts):
    assert sum(counts.values()) > len(counts)
    return {name: f"{count} > {BUDGETS[name]}" for name, count in counts.items() if count > BUDGETS[name]}


def test_every_action_has_a_budget(gateway):
    assert {action.full_name for action in actions_of(gateway, ["hug", "uv", "flux", "scout"])} == set(BUDGETS)


@pytest.mark.parametrize("tool", ["hug", "uv"])
async def test_git_and_uv(tool, desk, home, sshd, make_gateway, round_trips, tmp_path):
    sshd.env = dict(os.environ)
    gateway = make_gateway(desk.config | {"hosts": [{"name": sshd.name, "roots": [desk.names["root"]]}], **ALLOW})
    root, saved, counts = desk.names["root"], tmp_path / "saved", {}
    shutil.copytree(root, saved, symlinks=True)
    for action in actions_of(gateway, [tool]):
        arguments = arguments_for(action, desk.names) | {"host": sshd.name}
        counts[action.full_name], _ = await count(gateway, round_trips, action, arguments)
        if action.effect != "read":
            shutil.rmtree(root)
            shutil.copytree(saved, root, symlinks=True)
    assert not over_budget(counts)


async def test_the_homelab(homelab, make_gateway, round_trips):
    gateway, counts = make_gateway(homelab.config | ALLOW), {}

    def turn(action):
        name = action.full_name
        return action.effect != "read", LAST.index(name) if name in LAST else -1, [*FIRST, name].index(name)

    for action in sorted(actions_of(gateway, homelab.tools), key=turn):
        arguments = arguments_for(action, homelab.names)
        counts[action.full_name], reply = await count(gateway, round_trips, action, arguments)
        if reply.undo and action.full_name not in (*FIRST, *LAST):
            await gateway.ok("gateway.undo.apply", id=reply.undo)
    assert not over_budget(counts)


async def test_the_usual_variants_keep_to_the_limits_from_their_first_call(homelab, lab, make_gateway, round_trips):
    names = homelab.names
    name, stack, host = names["name"], f"{names['root']}/stack", names["host"]
    gateway = make_gateway(homelab.config | ALLOW)
    await gateway.ok("scout.triage")  # it learns an unscrubbed pool's age once, which takes zfs-fuse four tries
    lab.sh(host, f"cd {stack}; ln -s Dockerfile link; docker kill {name}-app; sed -i s/9999/9998/ compose.yaml")
    await gateway.ok("flux.compose.list")
    await gateway.ok("scout.peek", target=f"{host}:{stack}")
    for action, most, arguments in [
        ("scout.peek", 2, {"target": f"{host}:{stack}/link"}),
        ("scout.peek", 2, {"target": f"{host}:{stack}/.env", "sudo": True}),
        ("scout.peek", 2, {"target": f"{host}:{stack}/.env", "line": -1}),
        ("scout.logs.journal", 2, {"unit": name}),
        ("flux.container.logs", 2, {"container_id": f"{name}-web-1"}),
        ("scout.triage", 4, {}),
        ("scout.logs.timeline", 4, {}),
        ("flux.compose.config", 4, {"project": name}),
        ("flux.compose.up", 8, {"project": name}),
        (
            "scout.edit",
            8,
            {"target": f"{host}:{stack}/.env", "old": "=a", "new": "=b", "sudo": True, "validate": "true"},
        ),
        ("scout.write", 8, {"target": f"{host}:{stack}/new/file", "content": "text"}),
    ]:
        with round_trips.counting():
            await gateway.ok(action, **arguments)
        assert round_trips.count <= most, (action, arguments)
