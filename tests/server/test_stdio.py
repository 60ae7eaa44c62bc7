"""`opsgate serve`, through a real MCP client on the old protocol and the new."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager
from subprocess import PIPE

import mcp_types as t
import pytest
from mcp import MCPError

from tests.server.sample_server import ECHO_SCHEMA, IMAGE
from tests.server.serving import HELLO, MODES, append, notes_path, sample, text_of, until
from tests.support.client import OPSGATE, Person, cli, stdio_client, write_config

both_protocols = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def note(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", notes_path(tmp_path))
    path = home / "note.txt"
    path.write_text("")
    return path


@both_protocols
async def test_only_a_persons_yes_lets_a_risky_change_through(note, mode):
    person = Person()
    async with stdio_client(mode=mode, elicitation_callback=person) as client:

        async def answering(action, content=None, add="+"):
            person.answer, person.shown = t.ElicitResult(action=action, content=content), []
            return text_of(await client.call_tool(*append(note, add, risky=True)))

        assert "declined" in await answering("decline")
        assert f"add 1 characters to {note}" in person.shown[0]
        assert "declined" in await answering("accept", {"ok": False})
        assert "opsgate approve" in await answering("accept", {})
        assert "opsgate approve" in await answering("cancel")
        assert note.read_text() == ""

        assert "undo: u" in await answering("accept", {"ok": True})
        assert note.read_text() == "+"
        note.write_text("")
        assert "declined" in await answering("decline")

        await answering("accept", {"ok": True, "remember": True})
        note.write_text("")
        assert "undo: u" in await answering("decline") and not person.shown
        assert "declined" in await answering("decline", add="other")


async def test_a_replayed_or_moved_answer_approves_nothing(note):
    async with stdio_client(elicitation_callback=Person()) as client:
        call = append(note, risky=True)
        asked = await client.session.call_tool(*call, allow_input_required=True)
        yes = {"ok": t.ElicitResult(action="accept", content={"ok": True})}
        answer = {"input_responses": yes, "request_state": asked.request_state, "allow_input_required": True}
        with pytest.raises(MCPError):
            await client.session.call_tool(*append(note, "other", risky=True), **answer)
        assert not (await client.session.call_tool(*call, **answer)).is_error
        note.write_text("")
        assert isinstance(await client.session.call_tool(*call, **answer), t.InputRequiredResult)
        assert note.read_text() == ""


@both_protocols
async def test_a_client_that_cannot_ask_is_sent_to_the_terminal(note, gateway, mode):
    async with stdio_client(mode=mode) as client:
        call = append(note, risky=True, response_format="json")
        waiting = (await client.call_tool(*call)).structured_content
        assert f"opsgate approve {waiting['approval']}" in waiting["error"]["hint"] and note.read_text() == ""
        gateway.gateway.approve(waiting["approval"])
        assert (await client.call_tool(*call)).structured_content["outcome"] == "done"


@both_protocols
async def test_progress_arrives_and_cancelling_ends_the_change(note, gateway, mode):
    heard = []

    async def listen(done, total, message):
        heard.append(message)

    async with stdio_client(mode=mode) as client:
        call = asyncio.create_task(client.call_tool(*append(note, pause=600), progress_callback=listen))
        await until(lambda: heard == ["written"])
        call.cancel()
        await until(lambda: gateway.gateway.state.database.run("SELECT 1 FROM audit WHERE outcome = 'cancelled'"))
        assert not (await client.call_tool(*append(note))).is_error


@contextmanager
def by_hand(**env):
    """A server past its handshake, and a function that sends it a message. Its stderr is in the file `stderr`."""

    def send(method, params=None, **more):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params or {}, **more}) + "\n")
        server.stdin.flush()

    env = {**os.environ, "PYTHONUNBUFFERED": "", **env}
    with (
        open("stderr", "w") as stderr,
        subprocess.Popen([OPSGATE, "serve"], text=True, env=env, stdin=PIPE, stdout=PIPE, stderr=stderr) as server,
    ):
        send("initialize", HELLO, id=1)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "opsgate"
        send("notifications/initialized")
        yield server, send


def test_stdout_holds_only_the_protocol_when_an_action_prints(note, home):
    with by_hand() as (server, send):
        # More than a pipe holds, both ways, and all sent before any answer is read.
        for number in range(2, 22):
            send("tools/call", {"name": "notes", "arguments": {"action": "echo", "text": "é " * 50_000}}, id=number)
        assert {json.loads(server.stdout.readline())["id"] for _ in range(20)} == set(range(2, 22))
        assert server.communicate(timeout=60)[0] == "" and server.returncode == 0
    assert "a stray print" in (home / "stderr").read_text()


def test_sigterm_cancels_what_runs_and_keeps_its_undo(note, gateway):
    with by_hand() as (server, send):
        tool, arguments = append(note, pause=600)
        send("tools/call", {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}, id=2)
        assert json.loads(server.stdout.readline())["params"]["message"] == "written"
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 128 + signal.SIGTERM
    [row] = gateway.gateway.state.database.run("SELECT outcome, undo FROM audit")
    assert row["outcome"] == "cancelled" and row["undo"]


def test_a_client_that_goes_away_ends_the_server_quietly(home):
    with by_hand() as (server, send):
        server.stdout.close()
        send("ping", id=2)
        assert server.wait(60) == 0
    assert (home / "stderr").read_text() == ""


def test_a_plain_start_imports_nothing_for_http_or_upstreams():
    done = cli("serve", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "opsgate.server.endpoint" in imported
    assert not imported & {"opsgate.server.http", "opsgate.server.relay", "opsgate.upstreams.pool", "prometheus_client"}
    assert not imported & {"opsgate.console", "opsgate.background", "apprise", "cronsim", "jinja2", "segno"}


def test_listing_tools_and_prompts_imports_no_action_and_writes_nothing(home):
    script = """
import sys
from opsgate import Gateway
from opsgate.safety.policy import LOCAL
from opsgate.tools.prompts import offered
gateway = Gateway({"policy": {"rules": [{"match": "hug.h", "do": "deny"}]}})
prompts = [prompt for plugin in gateway.config.plugins.loaded.values() for prompt in plugin.prompts]
assert len(gateway.tools()) == 10 and offered(prompts, gateway.registry, LOCAL)
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script], stdout=PIPE, text=True, check=True).stdout.split()
    assert "opsgate_hug" in modules and [name for name in modules if ".actions" in name or "builtin." in name] == []
    assert not {"asyncssh", "docker", "rich"} & set(modules) and list(home.iterdir()) == []


def test_a_broken_config_is_explained_on_stderr(home):
    (home / "bad.yaml").write_text("policy:\n  wirte: deny\n")
    done = cli("serve", "--config", home / "bad.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "bad.yaml:2: policy.wirte: unknown key. Did you mean write?" in done.stderr


@both_protocols
async def test_a_slow_upstreams_tools_are_announced_and_then_pass_through(home, mode):
    rules = [{"match": "docs.prompts", "do": "ask"}]
    config = write_config(
        home, {"upstreams": {"docs": sample("docs", "--after", home / "go")}, "policy": {"rules": rules}}
    )
    news, heard, person = [], [], Person(ok=True)

    async def notice(message):
        news.append(type(message))

    async def listen(done, total, message):
        heard.append(message)

    async with AsyncExitStack() as stack:
        options = {"mode": mode, "message_handler": notice, "elicitation_callback": person}
        client = await stack.enter_async_context(stdio_client(config, **options))
        assert client.server_capabilities.tools.list_changed
        if mode == "auto":
            events = await stack.enter_async_context(client.listen(tools_list_changed=True))
        assert "docs | starting" in text_of(await client.call_tool("gateway", {"action": "status"}))
        (home / "go").touch()
        if mode == "auto":
            await asyncio.wait_for(anext(events), 60)
        else:
            await until(lambda: t.ToolListChangedNotification in news)

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["docs__echo"].input_schema == ECHO_SCHEMA and tools["docs__echo"].annotations.read_only_hint
        assert tools["docs__append"].annotations.idempotent_hint and tools["docs__erase"].annotations.destructive_hint
        assert (await client.call_tool("docs__echo", {"count": 2})).structured_content == {"count": 2}
        assert (await client.call_tool("docs__image")).content[0].data == IMAGE
        assert (await client.call_tool("docs__image", {"response_format": "json"})).content[1].data == IMAGE
        failed = await client.call_tool("docs__fail")
        assert failed.is_error and text_of(failed).endswith("\nno such page")
        assert "action=output" in text_of(await client.call_tool("docs__long"))

        arguments = {"seconds": 600, "file": str(home / "calls")}
        call = asyncio.create_task(client.call_tool("docs__wait", arguments, progress_callback=listen))
        await until(lambda: heard == ["1/4 warming up"])
        call.cancel()
        await until((home / "calls").exists)

        [resource] = (await client.list_resources()).resources
        text, blob = (await client.read_resource(resource.uri)).contents
        assert (text.uri, text.text, blob.blob) == (resource.uri, "password=[masked]\n" + "word " * 5000, IMAGE)
        [template] = (await client.list_resource_templates()).resource_templates
        with pytest.raises(MCPError, match="no such note"):
            await client.read_resource(template.uri_template.format(id="missing"))
        with pytest.raises(MCPError, match="starts with one of: opsgate://docs/"):
            await client.read_resource("note://a")

        assert "docs__greet" in [prompt.name for prompt in (await client.list_prompts()).prompts]
        [message] = (await client.get_prompt("docs__greet", {"who": "Ada"})).messages
        assert (message.role, message.content.text) == ("assistant", "Greet Ada with token=[masked]")
        assert "docs.prompts.get" in person.shown[0]
