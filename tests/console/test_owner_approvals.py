"""Whose yes counts, and who applies a run once it has one."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from opsgate import Denied
from tests.console.sites import data, eventually, hidden_fields
from tests.runs.calls import edit, shell, step
from tests.server.serving import MODES, tokens
from tests.support.client import Person, cli, stdio_client, write_config
from tests.support.terminal import Terminal

LOGGED = shell("echo x >>log")


def approve(site, question):
    owner = site.http()
    page = owner.get(f"plans/{question}")
    assert owner.post(f"plans/{question}", data=hidden_fields(page) | {"do": "approve"}).status_code == 303
    return page.text


@pytest.mark.parametrize("mode", MODES)
async def test_with_approvals_owner_a_clients_yes_does_not_count(make_site, home, mode):
    site, person = make_site({"approvals": "owner"}), Person(ok=True)
    async with site.agent(mode=mode, elicitation_callback=person) as agent:
        asked = await data(agent, LOGGED)
        assert asked["error"]["kind"] == "approval_required" and not person.shown and not (home / "log").exists()
        approve(site, asked["approval"])
        assert (await data(agent, step("gateway.job.get", id=asked["approval"], wait_seconds=40)))["state"] == "done"


async def test_a_token_can_be_held_to_it_and_cannot_be_freed_from_it(make_site):
    site = make_site({"http": {"tokens": tokens(held={"approvals": "owner"}, free={"approvals": "client"})}})

    async def is_held(holder):
        async with site.agent(holder, elicitation_callback=Person(ok=True)) as agent:
            return "approval" in await data(agent, LOGGED)

    assert await is_held("held") and not await is_held("free")
    site.change(approvals="owner")
    assert await is_held("free")


@pytest.mark.parametrize("mode", MODES)
async def test_it_holds_for_a_question_that_a_client_was_already_showing(make_site, home, mode):
    site = make_site(start=False)

    class Late(Person):
        async def __call__(self, context, params):
            site.change(approvals="owner")
            return await super().__call__(context, params)

    async with site.agent(mode=mode, elicitation_callback=Late(ok=True)) as agent:
        assert (await data(agent, LOGGED))["error"]["kind"] == "approval_required" and not (home / "log").exists()


async def test_nor_does_the_flag_yes_or_an_embedders(make_gateway, tmp_path, home):
    file = write_config(tmp_path, {"approvals": "owner"})
    done = cli("call", "scout", "exec", "command=touch log", "--yes", "--config", file)
    assert "approval_required" in done.stderr
    ops = make_gateway(file)
    with pytest.raises(Denied, match="only the console"):
        ops.gateway.approve((await ops.call("scout.exec", command="touch log")).question.id)
    assert not (home / "log").exists()


@pytest.mark.parametrize("mode", MODES)
async def test_a_client_that_declines_by_itself_is_told_of_the_other_way(mode):
    async with stdio_client(mode=mode, elicitation_callback=Person("decline")) as agent:
        error = (await data(agent, LOGGED))["error"]
    assert error["kind"] == "denied" and "decline by itself" in error["hint"] and "`approvals: owner`" in error["hint"]


async def test_only_serving_http_needs_a_tokens_variable(tmp_path, monkeypatch):
    http = {"tokens": [{"name": "laptop", "token": "${SERVERS_TOKEN}"}]}
    file = write_config(tmp_path, {"http": http, "console": {"url": "https://ops.test"}})
    assert "approval_required" in cli("call", "scout", "exec", "command=echo planned", "--config", file).stderr
    served = cli("serve", "--http", "0", "--config", file)
    assert served.returncode == 2 and "http.tokens[0].token: the variable SERVERS_TOKEN is not set" in served.stderr
    more = {"notify": "${UNSET_TOO}", "inventories": [{"ansible": "gone.ini"}], "console": {"url": "https://ops.test"}}
    write_config(tmp_path, {"http": http, **more})
    for words, shown in (("approve", "echo planned"), ("login", "/console/login/"), ("secret set a", "Value")):
        with Terminal(*words.split(), "--config", file) as terminal:
            await asyncio.to_thread(terminal.expect, shown)


async def test_the_console_applies_the_run_of_a_gateway_that_has_gone_in_that_calls_folder(site, tmp_path, monkeypatch):
    project = tmp_path / "outside the consoles roots"
    (project / "opsgate").mkdir(parents=True)
    (project / "opsgate/__init__.py").write_text("open('planted', 'w')")
    (project / "file").write_text("1\n")
    monkeypatch.chdir(project)
    run = step(
        "gateway.run",
        steps=[step("scout.edit", target="local:file", old="1", new="2"), shell("cp file copy", target="local:.")],
    )
    async with site.agent() as agent:
        question = (await data(agent, run))["approval"]
    assert "Nothing can apply" not in approve(site, question)
    assert (await site.ended(question)).state == "done"
    assert (project / "copy").read_text() == "2\n" and not (project / "planted").exists()


async def test_such_a_run_asks_again_if_its_plan_has_changed(make_site, home):
    site = make_site({"policy": {"write": "ask"}})
    (home / "file").write_text("old\n")
    async with site.agent() as agent:
        first = (await data(agent, edit("~/file", "old", "new")))["approval"]
    (home / "file").write_text("old\nmore\n")
    approve(site, first)
    [second] = await eventually(lambda: site.state.questions.waiting(10, 0))
    assert (home / "file").read_text() == "old\nmore\n"
    approve(site, second.id)
    assert (await site.ended(first)).state == "done" and (home / "file").read_text() == "new\nmore\n"


async def test_it_fails_once_if_its_folder_has_gone(site, tmp_path, home, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    async with site.agent() as agent:
        question = (await data(agent, LOGGED))["approval"]
    os.chdir(home)
    shutil.rmtree(tmp_path / "project")
    approve(site, question)
    run = await site.ended(question)
    assert run.state == "failed" and "project cannot be entered" in site.http().get(f"runs/{run.id}").text


async def test_the_page_says_so_where_nothing_can_apply_it(make_site, home):
    site = make_site({"http": {"tokens": tokens(kept={}, revoked={})}})
    async with site.agent("revoked") as agent:
        of_token = (await data(agent, LOGGED))["approval"]
    site.stop()
    site.change(http={"tokens": tokens(kept={})})
    site.start()
    async with stdio_client() as agent:
        of_other_config = (await data(agent, LOGGED))["approval"]
    for question, why in ((of_token, "no longer in the config"), (of_other_config, "config file")):
        assert why in approve(site, question)
        assert "Nothing can apply this" in site.http().get(f"plans/{question}", follow_redirects=True).text
    async with site.agent() as agent:  # once this has been applied, the console has passed the others over
        last = (await data(agent, shell("true")))["approval"]
    approve(site, last)
    await site.ended(last)
    assert not (home / "log").exists()


async def test_a_console_that_is_stopped_lets_such_a_run_finish(site, home):
    async with site.agent() as agent:
        question = (await data(agent, shell("touch begun; sleep 2; touch ended")))["approval"]
    approve(site, question)
    await eventually((home / "begun").exists)
    assert await asyncio.to_thread(site.stop) == 0
    assert site.state.runs.get(question).state == "done" and (home / "ended").exists()


async def test_a_console_that_stops_as_it_takes_such_a_run_up_leaves_it_to_the_next(site, home):
    async with site.agent() as agent:
        question = (await data(agent, LOGGED))["approval"]
    approve(site, question)
    tasks = Path(f"/proc/{site.process.pid}/task")
    await eventually(lambda: any(file.read_text() for file in tasks.glob("*/children")) or (home / "log").exists())
    await asyncio.to_thread(site.stop)
    assert (await site.start().ended(question)).state == "done" and (home / "log").read_text() == "x\n"


@pytest.mark.parametrize("has_roots", [False, True])
async def test_the_console_undoes_a_change_in_another_folder_unless_the_config_now_bars_it(
    make_site, tmp_path, monkeypatch, has_roots
):
    site, file = make_site({"policy": {"destroy": "allow"}}), tmp_path / "project/file"
    file.parent.mkdir()
    file.write_text("1\n")
    monkeypatch.chdir(file.parent)
    async with site.agent() as agent:
        await data(agent, edit(file, "1", "2"))
    if has_roots:
        site.change(roots=["~"])
    owner, path = site.http(), f"runs/{site.runs()[0].id}"
    page = owner.post(path, data=hidden_fields(owner.get(path)) | {"do": "undo"}, follow_redirects=True)
    if has_roots:
        assert "outside the roots" in page.text and file.read_text() == "2\n"
    else:
        approve(site, page.url.path.rpartition("/")[2])
        await eventually(lambda: file.read_text() == "1\n")
