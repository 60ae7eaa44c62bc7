"""Secrets by name: the value reaches the file, and nothing that a caller or a person is shown."""

import json
import random
import stat
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from opsgate import BaseHandler, ConfigError, Context, Executor, Input, Plugin, Result, Settings, mark_secrets
from opsgate.model.placeholders import MARKED, unmarked
from tests.registry.test_walk import recorded
from tests.support.client import cli, write_config
from tests.support.terminal import Terminal

DB = "{{secret:db}}"


def value_of(gateway, name="db"):
    return gateway.gateway.services.secrets.store.versions(name)[-1].value


def step(tool, action, **arguments):
    return {"tool": tool, "arguments": {"action": action, **arguments}}


@pytest.fixture
async def ops(gateway):
    made = await gateway.call("gateway.secret.generate", name="db")
    assert made.question is None and made.data["write_as"] == DB
    return gateway


@pytest.fixture
def manager(home):
    """A config whose manager, like `pass`, keeps each secret in a file, with notes below it."""
    (home / "vault").mkdir()
    (home / "vault/mail").write_text("plain words here\nuser: me\n")
    return {"secrets": {"command": ["cat", f"{home}/vault/%s"]}}


async def test_a_generated_secret_reaches_its_file_and_nothing_else(make_gateway, home, caplog):
    argvs = []

    class Watched(Executor):
        def __init__(self, host, inner):
            self.inner = inner

        async def run(self, command):
            argvs.append(f"{command} {command.env}")
            return await self.inner.run(command)

    ops = make_gateway({"policy": {"write": "allow"}}, executor=Watched)
    replies = [await ops.call("gateway.secret.generate", name="db", length=40)]
    call = {"target": f"local:{home}/app.conf", "content": f"login is {DB}\n"}
    replies.append(asked := await ops.call("scout.write", **call))
    assert "with the secret db" in asked.question.text and f"+login is {DB}" in asked.question.text
    assert asked.question.grant == "" and not (home / "app.conf").exists()
    replies.append(await ops.approved("scout.write", **call))
    value = value_of(ops)
    assert len(value) == 40 and value.isalnum() and (home / "app.conf").read_text() == f"login is {value}\n"
    assert stat.S_IMODE((home / "app.conf").stat().st_mode) == 0o600

    later = make_gateway()
    replies.append(await later.call("scout.peek", target=call["target"]))
    assert "login is [masked]" in replies[-1].text
    replies.append(await later.approved("scout.exec", target=f"local:{home}", command="cat app.conf"))
    replies.append(await later.call("scout.edit", target=call["target"], old="login", new="key"))
    replies.append(await later.call("gateway.secret.list"))
    assert replies[-1].data["items"][0]["written_to"] == [f"local:{home}/app.conf"]
    shown = [text for r in replies for text in (r.text, r.markdown, r.question.text if r.question else "")]
    assert value not in "".join([*shown, *argvs, caplog.text, recorded(ops)])
    assert value not in str([tuple(row) for row in ops.gateway.state.database.run("SELECT * FROM run")])
    assert stat.S_IMODE(ops.gateway.services.secrets.store.path.stat().st_mode) == 0o600


async def test_only_the_callers_new_text_is_filled_in_and_only_once(ops, home):
    ops.gateway.services.secrets.store.add_version("outer", f"a {DB} b")
    (home / "f").write_text(f"old {DB}\nx\n")
    await ops.ok("scout.edit", target=f"local:{home}/f", old="x", new="{{ secret:outer }}")
    assert (home / "f").read_text() == f"old {DB}\na {DB} b\n"
    await ops.ok("scout.write", target=f"local:{home}/g", content=DB, literal=True)
    assert (home / "g").read_text() == DB
    await ops.ok("scout.exec", target=f"local:{home}", command=f"echo '{DB}' >h", shell=True)
    assert (home / "h").read_text() == f"{DB}\n"


async def test_the_plan_warns_of_other_readers_and_of_git(ops, home):
    subprocess.run(["git", "init", "-q", home / "repo"], check=True)
    (home / "repo/.gitignore").write_text("ignored\n")
    plan = await ops.ok("scout.write", target=f"local:{home}/repo/new/.env", content=DB, mode="644", dry_run=True)
    assert ["git would track" in w for w in plan["warnings"]] == [True, False] and "Other users" in plan["warnings"][1]
    assert not (await ops.ok("scout.write", target=f"local:{home}/repo/ignored", content=DB, dry_run=True))["warnings"]


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [("{{secret:dv}}", "not_found", "Choose from: db"), ("{{secret:a b}}", "invalid_input", "literal=true")],
)
async def test_a_wrong_name_fails_before_anyone_is_asked(ops, home, text, kind, words):
    reply = await ops.call("scout.write", target=f"local:{home}/f", content=text)
    assert reply.error.kind == kind and words in reply.error.hint and reply.question is None


async def test_generate_only_creates_and_a_replacement_can_be_undone(ops, home):
    first = value_of(ops)
    assert (await ops.ok("gateway.secret.generate", name="db"))["outcome"] == "unchanged"
    asked = await ops.call("gateway.secret.generate", name="db", replace=True)
    assert "may still need the old value" in asked.question.text and value_of(ops) == first
    done = await ops.ok("gateway.secret.generate", name="db", replace=True)
    (home / "f").write_text(f"{first} {(second := value_of(ops))}")
    assert second != first and (await ops.ok("scout.peek", target=f"local:{home}/f"))["content"].count("[masked]") == 2
    await ops.ok("gateway.undo.apply", id=done["undo"])
    assert value_of(ops) == first


@pytest.mark.parametrize("name", ["db", "fresh"])
async def test_a_run_makes_a_secret_and_writes_it_under_one_approval(ops, home, name):
    target, content = f"local:{home}/.env", f"PASSWORD={{{{secret:{name}}}}}\n"
    await ops.ok("scout.write", target=target, content=f"PASSWORD={DB}\n")
    before = (home / ".env").read_text()
    steps = [
        step("gateway_write", "secret.generate", name=name, replace=True),
        step("scout_write", "write", target=target, content=content),
    ]
    assert f"+{content}" in (await ops.call("gateway.run", steps=steps)).question.text
    await ops.ok("gateway.run", steps=steps)
    assert before != (home / ".env").read_text() == f"PASSWORD={value_of(ops, name)}\n"


async def test_a_managers_value_stays_masked_once_it_has_been_placed(make_gateway, manager, home):
    ops = make_gateway(manager)
    await ops.ok("scout.write", target=f"local:{home}/f", content="say {{secret:mail}}!")
    assert (home / "f").read_text() == "say plain words here!"
    assert (await ops.ok("gateway.secret.generate", name="mail"))["outcome"] == "unchanged"
    assert "No such file" in (await ops.call("scout.write", target=f"local:{home}/f", content=DB)).error.message
    assert "say [masked]!" in (await make_gateway().ok("scout.peek", target=f"local:{home}/f"))["content"]


class LampSettings(Settings):
    token: SecretStr


class Said(Result):
    length: int
    words: str


lamp = BaseHandler("lamp", "A lamp.", scope="fleet")


@lamp.read("say")
async def say(context: Context, params: Input) -> Said:
    """Say the token."""
    token = context.settings(LampSettings).token.get_secret_value()
    return Said(length=len(token), words=f"it is {token}")


async def test_a_plugins_setting_is_filled_in_and_its_secret_is_out_of_reach(make_gateway, manager, home):
    from opsgate_homelab import plugin as homelab

    config = manager | {"plugins": {"lamp": {"token": "{{secret:mail}}"}}}
    ops = make_gateway(config, plugins=[homelab, Plugin("lamp", [lamp], settings=LampSettings)])
    assert await ops.ok("lamp.say") == {"length": len("plain words here"), "words": "it is [masked]"}
    await ops.fails("scout.write", "denied", target=f"local:{home}/f", content="{{secret:MAIL}}")
    await ops.fails("gateway.secret.generate", "denied", name="mail", replace=True)


def test_a_token_cannot_be_a_placeholder(make_gateway):
    with pytest.raises(ConfigError, match="only in a plugin's settings"):
        make_gateway({"http": {"tokens": [{"name": "a", "token": "{{secret:" + "a" * 40 + "}}"}]}})


async def test_a_damaged_store_is_named_and_left_alone(ops, make_gateway):
    path = ops.gateway.services.secrets.store.path
    path.write_text(damaged := path.read_text()[:-3])
    reply = await make_gateway().call("gateway.secret.generate", name="other")
    assert "is damaged" in reply.error.message and path.read_text() == damaged


@given(st.lists(st.sampled_from([DB, "{{ secret: a.b }}", "{{", "}}", "x", "\n", "{{ .Name }}", "$"])).map("".join))
def test_marking_changes_nothing_but_what_is_filled_in(text):
    marked = mark_secrets(text)
    assert unmarked(marked) == text and len(MARKED.findall(marked)) == text.count("secret:")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_a_person_sets_shows_and_removes_one_in_a_terminal(home):
    config = ["--config", str(write_config(home, {}))]
    assert "needs a terminal" in cli("secret", "show", "db", *config).stderr
    with Terminal("secret", "set", "db", *config) as terminal:
        for prompt in ("Value:", "confirmation:"):
            terminal.expect(prompt)
            terminal.type("correct horse")
        assert terminal.finish() == 0 and "horse" not in terminal.text
    [row] = json.loads(cli("call", "gateway", "secret", "list", "--json", *config).stdout)["items"]
    assert (row["name"], row["versions"]) == ("db", 1)
    with Terminal("secret", "show", "db", *config) as terminal:
        assert terminal.finish() == 0 and terminal.text.strip() == "correct horse"
    with Terminal("secret", "remove", "db", *config) as terminal:
        terminal.expect("for good?")
        terminal.type("y")
        assert terminal.finish() == 0
    assert json.loads(cli("call", "gateway", "secret", "list", "--json", *config).stdout)["items"] == []


async def test_of_a_secret_that_was_cut_short_too_little_shows_to_matter(ops, home):
    value = "q7Rk2mXw9TzL4bNc8VhJ3sYd6FgP1aEu"
    ops.gateway.services.secrets.store.add_version("db", value)
    parts = [value[:n] for n in range(12, 32)] + [value[n:] for n in range(1, 21)]
    (home / "said").write_text("".join(f"<{part}>\n" for part in parts))
    shown = await ops.text("scout.peek", target="local:~/said")
    assert shown.count("[masked]") == len(parts) and not any(value[at : at + 12] in shown for at in range(21))


async def test_the_longest_generated_secret_is_masked_when_cut_too(ops, home):
    value = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=256))
    ops.gateway.services.secrets.store.add_version("db", value)
    (home / "said").write_text(f"<{value[:200]}>\n")
    shown = await ops.text("scout.peek", target="local:~/said")
    assert "<[masked]" in shown and not any(value[at : at + 12] in shown for at in range(200))


async def test_the_words_in_a_secret_are_not_masked_on_their_own(gateway, home):
    gateway.gateway.services.secrets.store.add_version("own", "Housekeeping-jellyfin-server")
    (home / "said").write_text("Housekeeping of lyfin-server\n")
    assert "Housekeeping of lyfin-server" in await gateway.text("scout.peek", target="local:~/said")
