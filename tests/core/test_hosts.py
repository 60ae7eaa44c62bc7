"""Which hosts a call means, and what happens when one of them fails."""

import asyncio

import pytest

APPEND = "notes.note.append"


@pytest.fixture
def pair(make_sshd):
    return make_sshd("a1"), make_sshd("b2")


@pytest.fixture
def fleet(make_notes, pair, closed_port):
    def make(*extra, **sections):
        down = [{"address": "127.0.0.1", "port": closed_port, **entry} for entry in extra]
        return make_notes({"hosts": [{"name": "a1", "tags": ["web"]}, "b2", *down], **sections})

    return make


@pytest.mark.parametrize(
    ("host", "meant"),
    [
        (None, "a1 b2"),
        ("all", "a1 b2"),
        ("b2", "b2"),
        ("b2, a1,b2", "b2 a1"),
        ("a*", "a1"),
        ("tag:web", "a1"),
        ("local", "local"),
    ],
)
async def test_selectors(fleet, host, meant):
    assert [row["host"] for row in (await fleet().ok("notes.count", host=host, to=1))["items"]] == meant.split()


@pytest.mark.parametrize(("host", "hint"), [("a11", "Did you mean a1?"), ("tag:wbe", "Did you mean tag:web?")])
async def test_an_unknown_host_names_the_nearest(fleet, host, hint):
    assert hint in (await fleet().fails("notes.count", "not_found", host=host))["error"]["hint"]


async def test_no_host_is_contacted_before_a_call_needs_it(fleet, pair):
    gateway = fleet()
    gateway.gateway.tools()
    await gateway.ok("gateway.status")
    await gateway.ok("scout.nodes")
    await gateway.ok("notes.count", host="a1")
    await gateway.ok("notes.count", host="a1")
    assert [len(server.connections) for server in pair] == [1, 0]


async def test_a_silent_host_is_reported_beside_the_others(make_notes, sshd, silent_port):
    hosts = ["box", {"name": "mute", "address": "127.0.0.1", "port": silent_port}]
    gateway = make_notes({"hosts": hosts, "plugins": {"homelab": {"connect_timeout": 3}}})
    answer = await gateway.ok("notes.count", to=1)
    assert [row["host"] for row in answer["items"]] == ["box"]
    [error] = answer["errors"]
    assert (error["host"], error["kind"]) == ("mute", "unreachable") and "3 s" in error["message"]


async def test_a_read_that_no_host_answers_fails(fleet):
    answer = await fleet({"name": "x1"}, {"name": "x2"}).fails("notes.count", "unreachable", host="x*")
    assert [error["host"] for error in answer["errors"]] == ["x1", "x2"]


async def test_a_change_finds_its_one_host(fleet, pair):
    (pair[1].home / "n").write_text("")
    assert (await fleet().ok(APPEND, path="n", content="x"))["host"] == "b2"
    assert "a1, b2" in (await fleet().fails(APPEND, "not_found", path="other", content="x"))["error"]["message"]


async def test_a_change_never_guesses_between_hosts(fleet, pair):
    (pair[0].home / "n").write_text("")
    assert (
        "host=a1" in (await fleet({"name": "down"}).fails(APPEND, "ambiguous", path="n", content="x"))["error"]["hint"]
    )
    assert (await fleet({"name": "down", "sleeps": True}).ok(APPEND, path="n", content="1"))["host"] == "a1"
    (pair[1].home / "n").write_text("")
    await fleet().fails(APPEND, "ambiguous", path="n", content="x")
    closed = {"rules": [{"match": "notes", "hosts": "a1", "do": "deny"}]}
    await fleet(policy=closed).fails(APPEND, "ambiguous", path="n", content="x")
    await fleet().fails("scout.exec", "invalid_input", command="true")
    assert [(server.home / "n").read_text() for server in pair] == ["1", ""]


async def test_a_change_on_several_hosts_has_one_approval_one_undo_and_a_result_each(fleet, pair):
    for server in pair:
        (server.home / "n").write_text("")
    gateway = fleet({"name": "down"})
    answer = await gateway.fails(APPEND, "unreachable", host="all", path="n", content="x", risky=True)
    assert [(row["host"], row["outcome"]) for row in answer["items"]] == [("a1", "done"), ("b2", "done")]
    assert [error["host"] for error in answer["errors"]] == ["down"]
    await gateway.ok("gateway.undo.apply", id=answer["undo"])
    assert [(server.home / "n").read_text() for server in pair] == ["", ""]


async def test_a_link_cut_during_a_change_is_never_retried(fleet, pair):
    gateway, log = fleet(), pair[0].home / "log"
    call = asyncio.create_task(gateway.approved("scout.exec", host="a1", command="echo x >>log; sleep 20", shell=True))
    while not log.exists():
        await asyncio.sleep(0.02)
    pair[0].cut()
    assert (await call).error.kind == "outcome_unknown" and log.read_text() == "x\n"
    await gateway.ok("notes.count", host="a1")
