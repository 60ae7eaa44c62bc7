"""For every change, a `path` rule on something that it touches binds it, and binds its undo."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.registry.calls import CANNOT_SUCCEED, NEVER_APPLIED, arguments_for

SAMPLE = 3
WHOLES = {".venv", "origin.git", "copy"}
"""Folders that a rule binds only as a whole: an environment, a remote and a clone. So it does `.git`, and a tool."""

WITHOUT_PATHS = ("flux.service.", "flux.host.", "flux.docker.pull", "flux.docker.rmi", "flux.docker.prune")
"""Units, packages and images lie in no folder of the user's."""

TESTED_APART = {"flux.compose.move", "flux.compose.rollback"}
"""They need a second host or an earlier update, so their own tests try a `path` rule."""


def changes_of(gateway, tools):
    handlers = gateway.gateway.registry.handlers
    actions = [action for tool in tools for action in handlers[tool].actions.values() if action.effect != "read"]
    assert len(actions) > 35
    return actions


def with_rule(world, action, *paths):
    rules = [{"match": action.full_name, "path": str(path), "do": "deny"} for path in paths]
    return world.config | {"policy": {"rules": rules}}


async def is_denied(gateway, name, /, **arguments):
    reply = await gateway.call(name, **arguments, dry_run=True)
    return "Policy denies" in reply.text


def as_rules_see(path):
    for number, part in enumerate(path.parts):
        if part == ".git":
            return Path(*path.parts[:number])
        if part in WHOLES or path.parts[number - 2 : number] == ("uv", "tools"):
            return Path(*path.parts[: number + 1])
    return path


async def test_rules_bind_each_file_that_a_git_or_uv_change_is_seen_to_alter(desk, home, make_gateway, tmp_path):
    gateway, choose = make_gateway(desk.config), random.Random(1)
    folders = [home / "root", home / ".local/share", home / ".local/bin"]
    for folder in folders:
        subprocess.run(["cp", "-a", folder, tmp_path / f"saved-{folder.name}"], check=True)
    before, unbound, undos, tried = desk.state(), [], 0, 0

    for action in changes_of(gateway, ("hug", "uv")):
        if action.full_name in {*CANNOT_SUCCEED, *NEVER_APPLIED}:
            continue
        arguments = arguments_for(action, desk.names)
        if action.full_name == "uv.project.build":  # the tests' index has no backend for this project
            guarded = make_gateway(with_rule(desk, action, home / "root/app/dist"))
            assert await is_denied(guarded, action.full_name, **arguments)
            continue
        undo = (await gateway.ok(action.full_name, **arguments)).get("undo")
        after = desk.state()
        altered = [path for path in {*before, *after} if before.get(path, False) != after.get(path, False)]
        touched = sorted({as_rules_see(path) for path in altered})
        sample = choose.sample(touched, min(SAMPLE, len(touched)))
        guarded = {path: make_gateway(with_rule(desk, action, path)) for path in sample}
        for path in guarded if undo else ():
            undos += 1
            if not await is_denied(guarded[path], "gateway.undo.apply", id=undo):
                unbound.append(f"the undo of {action.full_name}: {path}")
        for folder in folders:
            shutil.rmtree(folder)
            subprocess.run(["cp", "-a", tmp_path / f"saved-{folder.name}", folder], check=True)
        for path in guarded:
            tried += 1
            if not await is_denied(guarded[path], action.full_name, **arguments):
                unbound.append(f"{action.full_name}: {path}")
        assert not await is_denied(make_gateway(with_rule(desk, action, home / "other")), action.full_name, **arguments)
        before = desk.state()
    assert not unbound, "\n".join(unbound)
    assert tried > 70 and undos > 40


@pytest.mark.lab
async def test_rules_bind_each_change_to_a_stack_its_containers_a_file_or_a_dataset(homelab, make_gateway, lab):
    gateway, names = make_gateway(homelab.config), homelab.names
    paths = [f"{names['root']}/stack", f"{names['root']}/copy", f"/tank/{names['name']}"]
    unbound, undos = [], 0
    for action in changes_of(gateway, homelab.tools):
        if action.full_name.startswith(WITHOUT_PATHS) or action.full_name in TESTED_APART:
            continue
        arguments = arguments_for(action, names)
        if "container_id" in arguments:
            arguments["container_id"] = f"{names['name']}-web-1"
            verb = {"flux.container.start": "stop", "flux.container.resume": "pause"}.get(action.full_name)
            script = f"docker unpause {{0}}; docker start {{0}}; {f'docker {verb} {{0}}' if verb else ''}"
            lab.sh(lab.one, script.format(arguments["container_id"]), check=False)
        guarded = make_gateway(with_rule(homelab, action, *paths))
        refused = await guarded.call(action.full_name, **arguments, dry_run=True)
        if not (refused.error and refused.error.message.startswith("Policy ")):
            unbound.append(f"{action.full_name}: {refused.text}")
        asked = await make_gateway(homelab.config | {"policy": {"write": "ask"}}).call(action.full_name, **arguments)
        if asked.question and "can be undone" in asked.question.text and not action.full_name.endswith("update"):
            undo = (await gateway.ok(action.full_name, **arguments))["undo"]
            undos += 1
            if not await is_denied(guarded, "gateway.undo.apply", id=undo):
                unbound.append(f"the undo of {action.full_name}")
            await gateway.ok("gateway.undo.apply", id=undo)
    assert not unbound, "\n".join(unbound)
    assert undos >= 6
