"""A grant: this action on these hosts, for a while."""

import time

import mcp
import pytest

from opsgate import InvalidInput
from opsgate.safety.policy import Caller
from opsgate.server.endpoint import Endpoint
from tests.runs.calls import call_of, shell
from tests.support.client import Person, cli
from tests.support.terminal import Terminal
from tests.uv.support import make_project, uv_env, wheelhouse  # noqa: F401


async def grant(gateway, name, **arguments):
    question = (await gateway.call(name, **arguments)).question
    gateway.gateway.approve(question.id, grant=True)
    assert not (await gateway.call(name, **arguments)).is_error
    return question


async def test_it_holds_for_that_action_hosts_caller_gateway_and_sudo_for_30_minutes(make_gateway, sshd, monkeypatch):
    config = {"hosts": [{"name": "box", "sudo": True}, "local"]}
    gateway, other = make_gateway(config), {"host": "box", "command": "echo other"}
    question = await grant(gateway, "scout.exec", host="box", command="true")
    assert "scout.exec on box for 30 minutes" in question.grant and "ANY command" in question.grant
    assert (await gateway.call("scout.exec", **other)).data["stdout"] == "other\n"
    newest = (await gateway.ok("gateway.job.list"))["items"][0]
    assert (await gateway.ok("gateway.job.get", id=newest["id"]))["approver"].startswith("the grant g")

    for more in ({"host": "local"}, {"host": "all"}, {"sudo": True}):
        assert (await gateway.call("scout.exec", **other | more)).question
    assert (await gateway.call("scout.emit", targets=["box"], command="true")).question
    assert (await gateway.gateway.call("scout_write", {"action": "exec", **other}, caller=Caller("ann"))).question
    assert (await make_gateway(config).call("scout.exec", **other)).question
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 31 * 60)
    assert (await gateway.call("scout.exec", host="box", command="echo late")).question


async def test_it_lifts_no_denial(make_gateway):
    gateway = make_gateway({"policy": {"rules": [{"match": "scout.exec", "command": "rm *", "do": "deny"}]}})
    await grant(gateway, "scout.exec", command="true")
    assert (await gateway.call("scout.exec", command="rm x")).error.kind == "denied"


async def test_it_covers_no_loss_of_data_no_side_command_and_no_undo(make_gateway, home):
    gateway = make_gateway({"policy": {"write": "ask"}})
    for name in ("a", "b", "c", *(f"many/{n}" for n in range(60))):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).touch()
    await grant(gateway, "scout.remove", target="local:~/a")
    undo = (await gateway.call("scout.remove", target="local:~/b")).undo
    for name, arguments in (
        ("scout.remove", {"target": "local:~/many", "recursive": True}),
        ("scout.remove", {"target": "local:~/c", "validate": "true"}),
        ("gateway.undo.apply", {"id": undo}),
    ):
        question = (await gateway.call(name, **arguments)).question
        assert question and not question.grant
        with pytest.raises(InvalidInput):
            gateway.gateway.approve(question.id, grant=True)
    assert len(gateway.gateway.state.approvals.waiting()) == 3


async def test_one_that_named_no_command_covers_none(make_gateway, make_project):  # noqa: F811
    gateway, app = make_gateway({"policy": {"write": "ask"}}), str(make_project("alpha", "gamma", "delta"))
    await grant(gateway, "uv.deps.upgrade", project_path=app, package="alpha")
    assert not (await gateway.call("uv.deps.upgrade", project_path=app, package="gamma")).is_error
    question = (await gateway.call("uv.deps.upgrade", project_path=app, package="delta", verify="true")).question
    assert "ANY command" in question.grant


async def test_it_is_given_through_the_client_and_goes_with_its_gateway(gateway):
    person = Person(ok=True, grant=True)
    async with mcp.Client(Endpoint(gateway.gateway), elicitation_callback=person) as client:
        for word in ("a", "b"):
            assert not (await client.call_tool(*call_of(shell(f"echo {word}")))).is_error
    assert len(person.shown) == 1 and gateway.gateway.state.grants.live()
    await gateway.gateway.aclose()
    assert not gateway.gateway.state.grants.live()


async def test_it_is_given_listed_and_ended_in_a_terminal(gateway):
    await gateway.call("scout.exec", command="true")
    with Terminal("approve") as terminal:
        terminal.expect("Go ahead?")
        terminal.type("g")
        assert terminal.finish() == 0 and "ANY command" in terminal.text.replace("\n", " ").replace("  ", " ")
    assert not (await gateway.call("scout.exec", command="echo")).is_error
    listed = cli("approve", "--grants").stdout
    assert "(30 min left): Allow scout.exec on local" in listed
    assert cli("approve", "--grants", listed.split()[0]).stdout == "Ended.\n"
    assert (await gateway.call("scout.exec", command="echo")).question
