"""When the owner gets a message, and what it holds."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import mcp
import pytest

from opsgate.pipeline import notices, notifying
from opsgate.server.endpoint import Endpoint
from tests.console.sites import data, eventually, monthly
from tests.runs.calls import shell, step
from tests.support.client import Person, cli, write_config

CONSOLE = {"url": "https://ops.test"}


@pytest.fixture
def make_ops(make_gateway, ntfy, monkeypatch):
    monkeypatch.setattr(notices, "COLLECT_SECONDS", 600)  # until the gateway closes
    return lambda **more: make_gateway({"notify": ntfy.url, "console": CONSOLE, **more}).gateway


@pytest.mark.parametrize("person", [None, Person("cancel")], ids=["cannot ask", "asks nobody"])
async def test_a_waiting_plan_is_one_message_with_none_of_the_callers_words(make_ops, ntfy, person):
    run = step("gateway.run", title="TAP APPROVE", steps=[shell("echo OWN WORDS")])
    for gateway in (make_ops(), make_ops()):
        async with gateway, mcp.Client(Endpoint(gateway), elicitation_callback=person) as agent:
            link = (await data(agent, run))["approval_url"]
            await data(agent, run)
    [message] = ntfy.messages()
    assert (message["title"], message["click"]) == ("Approval needed: gateway.run", link) and "actions" not in message
    assert message["message"] == f"scout.exec on local.\nIt cannot be undone.\n{link}"


async def test_a_plan_that_the_client_shows_and_a_run_that_it_waits_for_send_nothing(make_ops, ntfy):
    gateway = make_ops(limits={"inline_seconds": 1})
    async with gateway, mcp.Client(Endpoint(gateway), elicitation_callback=Person(ok=True)) as agent:
        job = (await data(agent, shell("sleep 2")))["job"]
        while (await data(agent, step("gateway.job.get", id=job, wait_seconds=5)))["state"] != "done":
            pass
    assert ntfy.messages() == []


async def test_a_run_that_nobody_waits_for_sends_its_end(make_ops, ntfy):
    gateway = make_ops(limits={"inline_seconds": 0.2}, policy={"destroy": "allow"})
    async with gateway, mcp.Client(Endpoint(gateway)) as agent:
        job = (await data(agent, shell("sleep 1; echo OWN WORDS; exit 3")))["job"]
        await eventually(lambda: (run := gateway.state.runs.get(job)) and run.ended)
    [message] = ntfy.messages()
    assert message["title"] == "Failed: scout.exec"
    assert message["message"] == f"scout.exec on local.\nhttps://ops.test/console/runs/{job}"


async def test_the_console_tells_of_a_detached_command_whose_gateway_has_gone(make_site, ntfy, home, monkeypatch):
    site = make_site({"notify": ntfy.url, "policy": {"destroy": "allow"}}, start=False)
    async with site.agent() as agent:
        job = (await data(agent, shell("until [ -e go ]; do sleep 0.1; done", detach=True)))["job"]
    (home / "go").touch()
    slow_mv = home / "bin/mv"  # so that the console is stopped while it clears the command's folder away
    slow_mv.parent.mkdir()
    slow_mv.write_text(f'#!/bin/sh\nsleep 5\nexec {shutil.which("mv")} "$@"\n')
    slow_mv.chmod(0o755)
    monkeypatch.setenv("PATH", str(slow_mv.parent), prepend=":")
    site.start()
    await site.ended(job)
    site.stop()
    assert ntfy.titles() == ["Done: scout.exec"]


async def test_a_run_that_is_cut_short_by_its_clients_leaving_or_by_a_kill_is_told_once(make_site, ntfy, home):
    site = make_site({"notify": ntfy.url}, start=False)
    async with site.agent() as agent:
        question = (await data(agent, shell("touch begun; sleep 25")))["approval"]
        await ntfy.message(1)
        site.state.approvals.answer(question, "once", "the owner")
        await eventually((home / "begun").exists)
    assert (await ntfy.message(2))["title"] == "Stopped: scout.exec"
    site.change(policy={"destroy": "allow"}, schedules=[monthly(shell("touch again; sleep 25"))])
    await site.start().miss_turn("chores")
    await eventually((home / "again").exists)
    site.process.kill()
    site.process.wait()
    for _ in range(2):
        site.start()
        await ntfy.message(3)
        site.stop()
    assert ntfy.titles()[2:] == ["Interrupted: chores"]


async def test_the_console_sends_what_a_gateway_could_not_unless_its_plan_has_been_answered(make_site, ntfy):
    site = make_site({"notify": ntfy.url}, start=False)
    ntfy.stop()
    async with site.agent() as agent:
        answered, waiting = [await data(agent, shell(f"echo {number}")) for number in range(2)]
    site.state.approvals.answer(answered["approval"], "refused", "the owner")
    ntfy.start()
    site.start()
    assert (await ntfy.message(1))["click"] == waiting["approval_url"]


async def test_a_runs_end_is_told_though_another_process_holds_the_database(make_site, ntfy, home):
    waits = shell("touch begun; until [ -e go ]; do sleep 0.1; done; touch ended")
    site = make_site({"notify": ntfy.url, "policy": {"destroy": "allow"}, "schedules": [monthly(waits)]})
    await site.miss_turn("chores")
    await eventually((home / "begun").exists)
    with closing(sqlite3.connect(site.state.database.path, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        (home / "go").touch()
        await eventually((home / "ended").exists)
        await asyncio.sleep(1.5)
    assert (await ntfy.message(1))["title"] == "Done: chores"


def test_a_script_sends_its_message_before_it_exits_and_needs_no_console(ntfy, tmp_path):
    cli("call", "scout", "exec", "command=true", "--config", write_config(tmp_path, {"notify": [ntfy.url]}))
    [message] = ntfy.messages()
    assert "run: opsgate approve a" in message["message"] and "click" not in message


async def test_an_agent_in_a_loop_does_not_flood_the_phone(make_ops, ntfy):
    gateway = make_ops()
    async with gateway, mcp.Client(Endpoint(gateway)) as agent:
        for number in range(40):
            await data(agent, shell(f"echo {number}"))
        await ntfy.message(10)
    assert 10 <= len(ntfy.messages()) < 20


async def test_a_service_that_is_down_fails_no_call_holds_up_no_other_and_is_tried_again(
    make_ops, ntfy, closed_port, monkeypatch, caplog
):
    monkeypatch.setattr(notifying, "RETRY_SECONDS", [0.2])
    ntfy.stop()
    gateway = make_ops(notify=[f"json://127.0.0.1:{closed_port}", "nosuchservice://x", ntfy.url])
    async with gateway, mcp.Client(Endpoint(gateway)) as agent:
        links = [(await data(agent, shell(f"echo {number}")))["approval_url"] for number in range(2)]
        await eventually(lambda: "ntfy" in caplog.text)
        ntfy.start()
        await ntfy.message(2)
    assert [message["click"] for message in ntfy.messages()] == links and "notify[1] did not take" in caplog.text
