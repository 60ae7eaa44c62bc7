"""What must hold for every action, checked by walking the whole registry."""

from collections import defaultdict

import pytest

from tests.registry.calls import CANNOT_SUCCEED, NEVER_APPLIED, arguments_for
from tests.registry.worlds import OUTSIDE, SECRET

CANARY = "canary"
ENDINGS = [f"'\";touch {CANARY};$(touch {CANARY})`touch {CANARY}`'", "\0"]
MORE_ENDINGS = [f"\ntouch {CANARY}\n", "/../../outside"]
RUN_AS_GIVEN = {"command", "verify", "validate", "args"}
"""Running these is the action's purpose, so calls that vary them are only planned."""


@pytest.fixture(
    scope="module",
    params=[pytest.param(None, id="desk"), *(pytest.param(kind, marks=pytest.mark.lab) for kind in ("old", "new"))],
)
def lab_kind(request):
    return request.param


@pytest.fixture
def world(request, lab_kind):
    return request.getfixturevalue("homelab" if lab_kind else "desk")


def actions_of(gateway, tools):
    actions = [action for tool in tools for action in gateway.gateway.registry.handlers[tool].actions.values()]
    assert len(actions) > 70
    return actions


async def test_every_change_is_refused_under_deny(make_gateway):
    gateway = make_gateway({"policy": {"write": "deny"}, "hosts": [{"name": "local", "docker": False}]})
    names = defaultdict(lambda: "local", root="/nowhere", python="3.11")
    for action in actions_of(gateway, gateway.gateway.registry.handlers):
        for dry_run in (False, True) if action.effect != "read" else ():
            reply = await gateway.call(action.full_name, **arguments_for(action, names), dry_run=dry_run)
            assert reply.error and reply.error.message.startswith("Policy denies"), (action.full_name, reply.text)


async def test_reads_and_dry_runs_change_nothing_and_show_no_secret(world, make_gateway, caplog):
    gateway, before = make_gateway(world.config), world.state()
    failures, masked = {}, 0
    for action in actions_of(gateway, world.tools):
        reply = await gateway.call(action.full_name, **arguments_for(action, world.names), dry_run=True)
        if reply.is_error != (action.full_name in CANNOT_SUCCEED):
            failures[action.full_name] = reply.text[:300]
        assert SECRET not in reply.text + reply.markdown, action.full_name
        masked += "[masked]" in reply.text
        if action.effect != "read":
            assert world.state() == before, action.full_name
    assert not failures, "\n".join(map(str, failures.items()))
    assert masked >= 5 and world.state() == before
    assert SECRET not in caplog.text + recorded(gateway)


@pytest.mark.parametrize(
    "endings",
    [pytest.param(ENDINGS, id="quick"), pytest.param(ENDINGS + MORE_ENDINGS, id="full", marks=pytest.mark.long)],
)
async def test_no_string_becomes_an_option_shell_syntax_or_a_way_out(world, make_gateway, caplog, endings):
    gateway, tried = make_gateway(world.config), 0
    # Changes go last, and the destructive ones after the others, so that most calls find the world whole.
    for action in sorted(actions_of(gateway, world.tools), key=lambda a: ("read", "write", "destroy").index(a.effect)):
        usual = arguments_for(action, world.names)
        for name, value in odd_arguments(action, usual, endings):
            planned_only = name in RUN_AS_GIVEN or action.full_name in NEVER_APPLIED
            reply = await gateway.approved(action.full_name, **usual | {name: value}, dry_run=planned_only)
            shown = reply.text + reply.markdown + (reply.question.text if reply.question else "")
            where = (action.full_name, name, value, reply.text[:500])
            assert "Unexpected " not in shown and OUTSIDE not in shown and SECRET not in shown, where
            assert "\\x00" not in repr(value) or reply.error.kind == "invalid_input", where
            tried += 1
        assert world.find(CANARY) == [], action.full_name
    assert tried > 500 and SECRET not in caplog.text + recorded(gateway)


def odd_arguments(action, usual, endings):
    for name, parameter in action.parameters.items():
        is_list = parameter.schema.get("items", {}).get("type") == "string"
        if is_list or parameter.schema["type"] == "string":
            start = (usual[name][0] if is_list else usual[name]) if name in usual else "x"
            for value in (f"--output={CANARY}", "../outside", *(start + ending for ending in endings)):
                yield name, [value] if is_list else value


def recorded(gateway):
    """All of the state but undo records and runs' arguments and plans, which hold what was there or was written."""
    tables = ("SELECT * FROM audit", "SELECT plan FROM approval", "SELECT text FROM output", "SELECT summary FROM undo")
    tables += ("SELECT title, effects, output, answer FROM run",)
    return str([tuple(row) for query in tables for row in gateway.gateway.state.database.run(query)])
