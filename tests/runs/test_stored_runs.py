"""A run's record, its events, and what a repeated call gets."""

import asyncio
import sqlite3
import time
from contextlib import aclosing

import pytest

from opsgate import Finding, NextCall, NotFound, Plugin
from opsgate.safety.policy import Caller
from tests.runs.calls import ended, findings
from tests.server.serving import until

APPEND = "notes.note.append"
LOG = {"command": "sh -c 'echo x >>log; echo said; echo TOKEN=abcdefgh'"}


def later(monkeypatch, minutes):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + minutes * 60)


async def test_a_later_gateway_reads_a_run_with_its_approver_output_and_result(make_notes):
    first = make_notes()
    question = (await first.call("scout.exec", **LOG)).question.id
    waiting = await make_notes().call("gateway.job.get", id=question)
    assert not waiting.is_error and waiting.data["state"] == "waiting"
    first.gateway.approve(question)
    done = await first.ok("scout.exec", **LOG)
    await first.gateway.aclose()

    other = make_notes()
    run = await other.ok("gateway.job.get", id=question)
    assert (run["state"], run["approver"], run["hosts"]) == ("done", "the embedding program", ["local"])
    assert run["result"] == done and run["output"] == "said\nTOKEN=[masked]\n"
    assert [row["id"] for row in (await other.ok("gateway.job.list"))["items"]] == [run["id"]]
    assert "approved by the embedding program" in await other.text("gateway.job.get", id=run["id"])


async def test_a_change_that_nobody_was_asked_about_is_a_run_too_but_a_dry_run_is_not(notes, note):
    await notes.ok(APPEND, path=str(note), content="x", dry_run=True)
    await notes.ok(APPEND, path=str(note), content="")
    undo = (await notes.fails(APPEND, "failed", path=str(note), content="x", fail="after"))["undo"]
    [row] = (await notes.ok("gateway.job.list"))["items"]
    run = await notes.fails("gateway.job.get", "failed", id=row["id"])
    assert (run["state"], run["approver"], run["undo"]) == ("failed", "policy", undo)
    assert run["result"]["error"]["message"] == "It broke late."


async def test_a_job_shows_nothing_of_a_file_that_only_the_question_may_show(make_gateway, home):
    (home / "diary").write_text("dear diary\n")
    gateway = make_gateway({"policy": {"rules": [{"match": "*", "effect": "read", "path": "~/diary", "do": "deny"}]}})
    question = (await gateway.call("scout.write", target="local:~/diary", content="new\n")).question
    reply = await gateway.call("gateway.job.get", id=question.id)
    assert "dear diary" in question.text and "dear diary" not in reply.text + reply.markdown


async def test_a_question_ends_as_declined_expired_or_withdrawn(notes, home, monkeypatch):
    async def ask(word):
        return (await notes.call("scout.exec", command=f"touch {word}")).question.id

    no, withdrawn, ignored = [await ask(word) for word in ("no", "withdrawn", "ignored")]
    notes.gateway.refuse(no)
    assert (await notes.fails("gateway.job.get", "denied", id=no))["state"] == "declined"
    assert await ask("no") != no  # the refusal has been delivered
    assert (await notes.ok("gateway.job.cancel", id=withdrawn))["state"] == "cancelled"
    with pytest.raises(NotFound):
        notes.gateway.approve(withdrawn)
    later(monkeypatch, 61)
    assert (await notes.fails("gateway.job.get", "denied", id=ignored))["state"] == "expired"
    assert not {"no", "withdrawn", "ignored"} & {path.name for path in home.iterdir()}


async def test_a_plan_that_has_changed_replaces_its_question_in_the_same_run(notes, note):
    call = {"path": str(note), "content": "x", "risky": True}
    old = (await notes.call(APPEND, **call)).question.id
    note.write_text("two")
    new = (await notes.call(APPEND, **call)).question.id
    assert [question.id for question in notes.gateway.state.approvals.waiting()] == [new]
    await notes.ok(APPEND, **call)
    assert (await notes.ok("gateway.job.get", id=old)) == (await notes.ok("gateway.job.get", id=new))


async def test_racing_calls_on_several_gateways_share_one_question_and_one_run(make_notes, home):
    gateways = [make_notes() for _ in range(3)] * 2
    call = {"command": "sh -c 'echo x >>log; sleep 0.5; echo said'"}
    [question] = {r.question.id for r in await asyncio.gather(*(g.call("scout.exec", **call) for g in gateways))}
    gateways[0].gateway.approve(question)
    replies = await asyncio.gather(*(gateway.call("scout.exec", **call) for gateway in gateways))
    assert [reply.data["stdout"] for reply in replies] == ["said\n"] * 6 and (home / "log").read_text() == "x\n"
    assert sum("joined the run" in reply.text for reply in replies) == 5
    assert (await gateways[1].ok("gateway.job.list"))["total"] == 1
    assert (await gateways[2].call("scout.exec", **call)).question


async def test_of_two_answers_that_race_one_counts(make_notes):
    one, other = make_notes(), make_notes()
    question = (await one.call("scout.exec", **LOG)).question.id
    answers = [asyncio.to_thread(answer, question) for answer in (one.gateway.approve, other.gateway.refuse)]
    yes, no = await asyncio.gather(*answers, return_exceptions=True)
    assert {type(yes), type(no)} == {type(None), NotFound}
    assert (await one.call("scout.exec", **LOG)).is_error == (no is None)


@pytest.mark.parametrize("then", ["repeat", "job.get", "ten minutes", "another caller", "another folder"])
async def test_a_repeat_joins_until_the_result_is_delivered(make_notes, home, monkeypatch, then):
    gateway = make_notes({"limits": {"inline_seconds": 0.01}})
    call = {"command": "sh -c 'sleep 0.2; echo x >>log'"}
    question = (await gateway.call("scout.exec", **call)).question.id
    gateway.gateway.approve(question)
    assert (await gateway.gateway.call("scout_write", {"action": "exec", **call}, wait=False)).job
    await until(lambda: gateway.gateway.state.runs.get(question).ended)
    if then == "repeat":
        assert "Nothing ran twice" in (await gateway.call("scout.exec", **call)).text
    elif then == "job.get":
        await gateway.ok("gateway.job.get", id=question)
    elif then == "ten minutes":
        later(monkeypatch, 11)
    elif then == "another folder":
        monkeypatch.chdir(home.parent)
        gateway = make_notes()
    caller = Caller("ann" if then == "another caller" else "local")
    assert (await gateway.gateway.call("scout_write", {"action": "exec", **call}, caller=caller)).question
    assert (home / "log").read_text() == "x\n"


async def test_another_gateway_sees_a_jobs_output_and_stops_it(make_notes):
    owner, other = make_notes({"limits": {"inline_seconds": 0.2}, "policy": {"destroy": "allow"}}), make_notes()
    arguments = {"action": "exec", "command": "sh -c 'echo begun; sleep 60'"}
    job = (await owner.gateway.call("scout_write", arguments, wait=False)).job
    await until(lambda: (run := other.gateway.state.runs.get(job)) and run.output)
    assert (await other.ok("gateway.job.get", id=job))["output"] == "begun\n"
    assert (await other.ok("gateway.job.cancel", id=job))["state"] == "cancelled"
    assert (await ended(owner, job))["state"] == "cancelled" and await findings(other) == []


async def test_a_cancel_lets_a_change_finish_and_a_second_one_cuts_it_short(make_notes, note):
    gateway = make_notes({"limits": {"inline_seconds": 0.3}})

    async def start(seconds):
        arguments = {"action": "note.append", "path": str(note), "content": "x", "finish_in": seconds}
        job = (await gateway.gateway.call("notes_write", arguments, wait=False)).job
        await until(lambda: (run := gateway.gateway.state.runs.get(job)) and run.output)
        return job

    assert (await gateway.ok("gateway.job.cancel", id=await start(2)))["state"] == "done"
    stuck = await start(600)
    first = asyncio.create_task(gateway.ok("gateway.job.cancel", id=stuck))
    await until(lambda: gateway.gateway.state.runs.stop_requests(stuck))
    assert "half done" in (await gateway.call("gateway.job.cancel", id=stuck)).question.text
    assert (await gateway.ok("gateway.job.cancel", id=stuck))["state"] == (await first)["state"] == "interrupted"


async def test_events_are_followed_from_another_gateway(make_notes):
    gateway, follower = make_notes(), make_notes().gateway
    await gateway.ok("scout.exec", **LOG)
    refused = (await gateway.call("scout.exec", command="true")).question.id
    gateway.gateway.refuse(refused)
    async with aclosing(follower.events(after=0)) as events:
        seen = [await anext(events) for _ in range(7)]
    assert [event.kind for event in seen] == ["asked", "answered", "started", "ended", "asked", "answered", "ended"]
    assert [event.detail for event in seen[3:]] == ["done", refused, "refused", "declined"]
    assert (seen[0].caller, seen[0].action, seen[0].hosts) == ("local", "scout.exec", ["local"])
    async with aclosing(follower.events(after=seen[-1].id)) as events:
        coming = asyncio.ensure_future(anext(events))
        question = (await gateway.call("scout.exec", command="false")).question.id
        assert (await coming).detail == question


async def test_old_runs_and_their_events_go_with_the_audit_trail(make_notes, note):
    gateway = make_notes({"limits": {"audit_days": 1}})
    await gateway.ok(APPEND, path=str(note), content="x")
    database = gateway.gateway.state.database
    for table in ("run", "event"):
        database.run(f"UPDATE {table} SET at = ?", time.time() - 3 * 86400)
    database.run("UPDATE audit SET at = ?", time.time() - 86500)
    again = make_notes({"limits": {"audit_days": 1}})
    await again.ok(APPEND, path=str(note), content="y")
    assert (await again.ok("gateway.job.list"))["total"] == 1 and len(database.run("SELECT * FROM event")) == 2


async def test_the_audit_trail_leaves_out_reads_and_dry_runs_on_request(notes, note):
    await notes.ok("notes.note.show", path=str(note))
    await notes.ok(APPEND, path=str(note), content="x", dry_run=True)
    await notes.fails(APPEND, "not_found", path="none", content="x", dry_run=True)
    await notes.ok(APPEND, path=str(note), content="x")
    await notes.ok("scout.exec", command="true")

    async def rows(effect):
        return [(row["action"], row["outcome"]) for row in (await notes.ok("gateway.audit", effect=effect))["items"]]

    asked = [("scout.exec", "ok"), ("scout.exec", "approval_required")]
    assert await rows("change") == [*asked, (APPEND, "ok")] and await rows("destroy") == asked


async def test_an_undo_takes_back_one_host_and_keeps_the_rest(make_notes, make_sshd):
    notes_of = {name: make_sshd(name).home / "note" for name in ("one", "two")}
    for path in notes_of.values():
        path.write_text("")
    gateway = make_notes({"hosts": [*notes_of]})
    undo = (await gateway.ok(APPEND, host="all", path="~/note", content="x"))["undo"]
    assert "one, two" in (await gateway.fails("gateway.undo.apply", "not_found", id=undo, only="3"))["error"]["hint"]
    await gateway.ok("gateway.undo.apply", id=undo, only="two")
    assert [path.read_text() for path in notes_of.values()] == ["x", ""]
    await gateway.ok("gateway.undo.apply", id=undo)
    assert [path.read_text() for path in notes_of.values()] == ["", ""]


async def test_any_plugin_adds_findings_to_triage_and_one_that_fails_stops_nothing(make_gateway):
    import opsgate_homelab

    async def low(context, hosts):
        next_call = NextCall.of("ups.status")
        return [
            Finding(host=host.name, severity="critical", kind="battery", subject="ups", evidence="9%", next=next_call)
            for host in hosts
        ]

    async def broken(context, hosts):
        raise NotFound("No meter.")

    plugins = [opsgate_homelab.plugin, Plugin("ups", findings=low), Plugin("meter", findings=broken)]
    text = await make_gateway({"hosts": [{"name": "local", "docker": False}]}, plugins=plugins).text("scout.triage")
    assert text.startswith("critical") and "critical battery, ups on local: 9%\n  next: ups action=status" in text
    assert "The plugin meter could not report its findings. No meter." in text


async def test_a_damaged_state_is_named_as_such_and_reads_go_on(make_notes, note):
    gateway = make_notes()
    path = gateway.gateway.state.database.path
    path.parent.mkdir(parents=True)
    path.write_bytes(b"not a database\n" * 500)
    error = (await gateway.fails(APPEND, "failed", path=str(note), content="x"))["error"]
    assert "damaged" in error["hint"] and "room" not in error["hint"] and note.read_text() == "one"
    assert "damaged" in await gateway.text("gateway.status")
    await gateway.ok("notes.note.show", path=str(note))


def fill_up(gateway):
    """SQLite's own limit on its size gives the same error as a full disk."""
    database = gateway.gateway.state.database
    database.change("CREATE TABLE filler (data)")
    database.change("PRAGMA max_page_count = 1")
    with pytest.raises(Exception, match="full") as raised:
        while True:
            database.change("INSERT INTO filler VALUES (zeroblob(500))")
    assert isinstance(raised.value.__cause__, sqlite3.Error)


async def test_with_a_full_disk_no_change_starts(notes, note):
    fill_up(notes)
    failure = await notes.fails(APPEND, "failed", path=str(note), content="x" * 9000)
    assert "disk is full" in failure["error"]["hint"] and note.read_text() == "one"
    assert not {"undo", "notes"} & failure.keys() and await findings(notes) == []


async def test_a_change_whose_end_cannot_be_recorded_is_still_reported_as_done(make_notes, home):
    gateway = make_notes({"policy": {"destroy": "allow"}})
    script = "touch begun; until [ -e go ]; do sleep 0.05; done; seq 1500"
    call = asyncio.create_task(gateway.ok("scout.exec", command=script, shell=True))
    await until((home / "begun").exists)
    fill_up(gateway)
    (home / "go").touch()
    answer = await call
    assert answer["outcome"] == "done" and "not recorded" in answer["notes"][-1] and "full" in answer["notes"][-1]
