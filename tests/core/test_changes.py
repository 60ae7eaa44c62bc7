"""Plans, approval, undo and turn-taking."""

import asyncio
import time

import pytest

from opsgate import NotFound
from tests.core.notes_plugin import OldFile

APPEND = "notes.note.append"


async def test_dry_run_shows_the_plan_and_changes_nothing(notes, note):
    reply = await notes.call(APPEND, path=str(note), content="x", risky=True, dry_run=True)
    assert reply.data["outcome"] == "planned" and reply.data["effect"] == "destroy"
    assert reply.data["effects"] == [f"add 1 characters to {note}"]
    assert note.read_text() == "one" and not notes.gateway.state.approvals.waiting()


async def test_a_plan_without_effects_asks_nobody(notes, note):
    reply = await notes.call(APPEND, path=str(note), content="", risky=True)
    assert reply.data["outcome"] == "unchanged" and not reply.is_error and reply.undo is None


async def test_a_risky_change_waits_and_its_approval_holds_once(notes, note):
    call = {"path": str(note), "content": "x", "risky": True}
    first = await notes.call(APPEND, **call)
    assert first.error.kind == "approval_required" and f"opsgate approve {first.question.id}" in first.error.hint
    assert f"add 1 characters to {note}" in first.question.text and note.read_text() == "one"
    notes.gateway.approve(first.question.id)
    assert (await notes.call(APPEND, **call)).data["outcome"] == "done"
    note.write_text("one")
    assert (await notes.call(APPEND, **call)).error.kind == "approval_required"
    with pytest.raises(NotFound):
        notes.gateway.approve(first.question.id)


async def test_an_approval_is_bound_to_the_arguments_and_the_plan(notes, note):
    call = {"path": str(note), "content": "x", "risky": True}
    notes.gateway.approve((await notes.call(APPEND, **call)).question.id)
    assert (await notes.call(APPEND, **call | {"content": "y"})).question
    note.write_text("two")
    assert (await notes.call(APPEND, **call)).question
    assert note.read_text() == "two"


@pytest.mark.parametrize(
    ("standing", "minutes", "holds"), [(False, 9, True), (False, 11, False), (True, 29, True), (True, 31, False)]
)
async def test_approvals_expire(notes, note, monkeypatch, standing, minutes, holds):
    call = {"path": str(note), "content": "x", "risky": True}
    notes.gateway.approve((await notes.call(APPEND, **call)).question.id, standing=standing)
    later = time.time() + minutes * 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await notes.call(APPEND, **call)).is_error != holds
    note.write_text("one")
    assert (await notes.call(APPEND, **call)).is_error != (holds and standing)


async def test_a_refusal_is_told_to_the_agent(notes, note):
    call = {"path": str(note), "content": "x", "risky": True}
    notes.gateway.refuse((await notes.call(APPEND, **call)).question.id)
    assert (await notes.call(APPEND, **call)).error.kind == "denied"
    assert note.read_text() == "one"


async def test_a_mask_cannot_hide_part_of_a_command_from_the_person(notes):
    reply = await notes.call("scout.exec", command="true\nPASSWORD=hunter22; rm -rf data\x1b[2K", shell=True)
    assert "PASSWORD=hunter22; rm -rf data" in reply.question.text.splitlines()[-1]
    assert "\x1b" not in reply.question.text and "hunter22" not in reply.text


async def test_undo_works_once_from_another_gateway(make_notes, note):
    undo = (await make_notes().ok(APPEND, path=str(note), content="x"))["undo"]
    other = make_notes()
    assert [row["id"] for row in (await other.ok("gateway.undo.list"))["items"]] == [undo]
    assert (await other.call("gateway.undo.apply", id=undo)).data["outcome"] == "done"
    assert note.read_text() == "one"
    assert "has been used" in (await other.fails("gateway.undo.apply", "not_found", id=undo))["error"]["message"]
    assert (await other.ok("gateway.undo.list"))["items"] == []


async def test_undoing_over_later_work_asks(notes, note):
    undo = (await notes.ok(APPEND, path=str(note), content="x"))["undo"]
    note.write_text("later")
    reply = await notes.call("gateway.undo.apply", id=undo)
    assert reply.data["effect"] == "destroy" and "later work" in reply.question.text and note.read_text() == "later"
    await notes.ok("gateway.undo.apply", id=undo)
    assert note.read_text() == "one"


async def test_a_failed_change_offers_an_undo_only_if_it_changed_something(notes, note):
    assert "undo" not in await notes.fails(APPEND, "failed", path=str(note), content="x", fail="before")
    undo = (await notes.fails(APPEND, "failed", path=str(note), content="x", fail="after"))["undo"]
    assert [row["id"] for row in (await notes.ok("gateway.undo.list"))["items"]] == [undo]
    await notes.ok("gateway.undo.apply", id=undo)
    assert note.read_text() == "one"


async def test_no_change_starts_if_its_undo_cannot_be_saved(notes, note):
    notes.gateway.state.database.run(
        "CREATE TRIGGER full BEFORE INSERT ON undo BEGIN SELECT RAISE(FAIL, 'disk full'); END"
    )
    failure = await notes.fails(APPEND, "failed", path=str(note), content="x")
    assert "disk full" in failure["error"]["message"] and note.read_text() == "one"


async def test_plugins_see_their_live_undos(notes, note):
    await notes.ok(APPEND, path=str(note), content="x")
    assert notes.gateway.context().undos(OldFile, "local") == [OldFile(path=str(note), data=b"one")]


async def test_changes_to_one_thing_take_turns_across_gateways(make_notes, note):
    gateways = [make_notes(), make_notes()]
    await asyncio.gather(*(gateways[n % 2].ok(APPEND, path=str(note), content=str(n)) for n in range(8)))
    assert sorted(note.read_text().removeprefix("one")) == list("01234567")


async def test_a_cancelled_change_keeps_its_undo_and_audit_row(notes, note):
    written = asyncio.Event()

    async def progress(message):
        written.set()

    arguments = {"action": "note.append", "path": str(note), "content": "x", "pause": 30}
    call = asyncio.create_task(notes.gateway.call("notes_write", arguments, progress=progress))
    await written.wait()
    call.cancel()
    await asyncio.wait([call])
    [row] = notes.gateway.state.database.run("SELECT outcome, undo FROM audit")
    assert row["outcome"] == "cancelled"
    assert not (await notes.call("gateway.undo.apply", id=row["undo"])).is_error and note.read_text() == "one"
