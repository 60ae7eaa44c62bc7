import pytest

from opsgate.safety.policy import Caller, Policy


def verdict(reply):
    return {None: "allow", "approval_required": "ask", "denied": "deny"}[reply.error and reply.error.kind]


def rules(*items, **defaults):
    return {"policy": {"rules": list(items), **defaults}}


ECHO = {"match": "scout.exec", "command": "echo hi *", "effect": "destroy", "do": "allow"}


@pytest.mark.parametrize(
    ("config", "call", "expected"),
    [
        ({}, {"command": "echo hi", "force": None}, "ask"),
        (rules(destroy="allow"), {"command": "echo hi"}, "allow"),
        (rules(write="deny"), {"command": "echo hi"}, "deny"),
        (rules(destroy="deny"), {"command": "echo hi", "dry_run": True}, "deny"),
        (rules({"match": "*", "do": "allow"}), {"command": "echo hi"}, "ask"),
        (rules(ECHO), {"command": "echo hi"}, "allow"),
        (rules(ECHO), {"command": "echo 'hi' there; you"}, "allow"),
        (rules(ECHO), {"command": "echo high"}, "ask"),
        (rules(ECHO), {"command": "echo 'hi there'"}, "ask"),
        (rules(ECHO), {"command": "echo hi", "shell": True}, "ask"),
        (rules(ECHO, destroy="deny"), {"command": "echo hi"}, "allow"),
        (rules(ECHO, destroy="deny"), {"command": "echo ho"}, "deny"),
        (rules({"match": "scout", "do": "deny"}, ECHO), {"command": "echo hi"}, "deny"),
        (rules(ECHO | {"hosts": "tag:other"}), {"command": "echo hi"}, "ask"),
    ],
)
async def test_commands(make_notes, config, call, expected):
    call = {name: value for name, value in call.items() if value is not None}
    assert verdict(await make_notes(config).call("scout.exec", **call)) == expected


EDITS = {"match": "scout.write", "path": "~", "effect": "destroy", "do": "allow"}


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [([EDITS], "ask"), ([ECHO | {"match": "*"}], "ask"), ([EDITS, ECHO | {"match": "*"}], "allow")],
)
async def test_leave_for_a_change_or_for_its_check_is_no_leave_for_the_other(make_notes, allowed, expected):
    reply = await make_notes(rules(*allowed)).call("scout.write", target="local:~/a", content="x", validate="echo hi")
    assert verdict(reply) == expected


async def test_policy_is_checked_again_on_the_plans_effect(make_notes, note):
    gateway = make_notes(rules({"match": "notes.*", "do": "allow"}, destroy="deny"))
    assert verdict(await gateway.call("notes.note.append", path=str(note), content="x")) == "allow"
    assert verdict(await gateway.call("notes.note.append", path=str(note), content="y", risky=True)) == "deny"
    assert note.read_text() == "onex"


async def test_the_strictest_host_decides_even_when_the_call_names_none(make_notes, make_sshd):
    for server in (make_sshd("a"), make_sshd("b")):
        (server.home / "both").touch()
    (server.home / "only").touch()
    hosts = {"hosts": ["a", {"name": "b", "tags": ["storage"]}]}
    gateway = make_notes(hosts | rules({"match": "notes.note.append", "hosts": "tag:storage", "do": "ask"}))
    for call, expected in [({"host": "a"}, "allow"), ({"host": "all"}, "ask"), ({"path": "only"}, "ask")]:
        assert verdict(await gateway.call("notes.note.append", **{"path": "both", "content": "x"} | call)) == expected


async def test_a_host_closed_to_a_read_is_not_contacted(make_notes, sshd):
    gateway = make_notes({"hosts": ["local", "box"]} | rules({"match": "notes", "hosts": "box", "do": "deny"}))
    answer = await gateway.ok("notes.count", to=1)
    assert [row["host"] for row in answer["items"]] == ["local"] and answer["errors"][0]["kind"] == "denied"
    assert not sshd.connections


@pytest.mark.parametrize("do", ["ask", "deny"])
async def test_path_rules_follow_links_and_hold_for_reads(make_notes, home, note, do):
    (home / "private").mkdir()
    (home / "private" / "diary").write_text("dear diary")
    (home / "link").symlink_to("private/diary")
    gateway = make_notes(rules({"match": "*", "path": "~/private", "do": do}))
    reply = await gateway.call("notes.note.show", path="link")
    assert verdict(reply) == do and "dear" not in reply.text
    assert verdict(await gateway.call("notes.note.append", path="link", content="x")) == do
    assert verdict(await gateway.call("notes.note.show", path=str(note))) == "allow"
    assert (await gateway.approved("notes.note.show", path="link")).is_error == (do == "deny")


async def test_a_rule_on_a_link_covers_what_it_points_to(make_notes, home):
    (home / "disk").mkdir()
    (home / "disk" / "diary").touch()
    (home / "private").symlink_to("disk")
    gateway = make_notes(rules({"match": "*", "path": "~/private/*", "do": "deny"}))
    assert verdict(await gateway.call("notes.note.show", path="private/diary")) == "deny"


async def test_what_is_denied_outright_is_not_listed(make_notes):
    def listed(config):
        return {tool.name: tool for tool in make_notes(config).gateway.tools()}

    assert all(tool.read_only for tool in listed(rules(write="deny")).values())
    assert listed(rules(ECHO, write="deny"))["scout_write"].schema["properties"]["action"]["enum"] == ["exec", "help"]
    assert "echo" not in listed(rules({"match": "notes.echo", "do": "deny"}))["notes"].description


async def test_a_token_only_narrows(make_notes, note):
    arguments = {"action": "note.append", "path": str(note), "content": "x"}
    for config, caller, expected in [
        (rules(write="ask"), Caller("t", Policy(write="allow")), "ask"),
        ({}, Caller("t", Policy(write="deny")), "deny"),
        ({}, Caller("t", tools=["notes"]), "deny"),
        ({}, Caller("t", tools=["notes*"]), "allow"),
    ]:
        assert verdict(await make_notes(config).gateway.call("notes_write", arguments, caller=caller)) == expected


async def test_an_approval_belongs_to_its_caller(notes):
    arguments = {"action": "exec", "command": "true"}
    asked = await notes.gateway.call("scout_write", arguments, caller=Caller("ann"))
    assert "asked for by ann" in asked.question.text
    notes.gateway.approve(asked.question.id)
    assert verdict(await notes.gateway.call("scout_write", arguments, caller=Caller("bob"))) == "ask"
    assert verdict(await notes.gateway.call("scout_write", arguments, caller=Caller("ann"))) == "allow"
