"""Jobs, the audit trail, metrics, find, batch and cut answers."""

import asyncio
import time

import pytest

from opsgate.output.masking import Masker
from opsgate.pipeline.jobs import Job, Jobs
from opsgate.safety.policy import Caller

QUICK_JOBS = {"limits": {"inline_seconds": 0.3}, "policy": {"destroy": "allow"}}


async def start(gateway, script, **options):
    arguments = {"action": "exec", "command": script, "shell": True, "response_format": "json"}
    reply = await gateway.gateway.call("scout_write", arguments, wait=False, **options)
    assert not reply.is_error and "wait_seconds" in reply.data["notes"][0]
    return reply.data["job"]


async def get(gateway, job, until):
    while not until(answer := (await gateway.call("gateway.job.get", id=job, wait_seconds=5)).data):
        pass
    return answer


async def test_a_long_call_goes_on_as_a_job(make_notes, home):
    gateway = make_notes(QUICK_JOBS)
    job = await start(gateway, "echo TOKEN=abcdefgh; until [ -e go ]; do sleep 0.05; done; echo end")
    running = await get(gateway, job, lambda answer: answer["output"])
    assert (running["state"], running["output"]) == ("running", "TOKEN=[masked]\n")
    waited = await gateway.gateway.call("gateway", {"action": "job.get", "id": job, "wait_seconds": 9}, wait=False)
    assert waited.job is None and "running" in waited.text
    (home / "go").touch()
    done = await get(gateway, job, lambda answer: answer["state"] != "running")
    assert done["state"] == "done" and done["result"]["stdout"].endswith("end\n")
    assert [row["id"] for row in (await gateway.ok("gateway.job.list"))["items"]] == [job]


async def test_a_failed_job_fails_its_get(make_notes):
    gateway = make_notes(QUICK_JOBS)
    failed = await get(gateway, await start(gateway, "sleep 0.5; exit 7"), lambda answer: "error" in answer)
    assert failed["state"] == "failed" and failed["result"]["exit_code"] == 7


async def test_cancelling_a_job_ends_its_remote_processes(make_notes, sshd):
    gateway = make_notes(QUICK_JOBS | {"hosts": ["box"]})
    job = await start(gateway, "echo begun; while :; do echo x >>beat; sleep 0.05; done")
    await get(gateway, job, lambda answer: answer["output"])
    assert (await gateway.ok("gateway.job.cancel", id=job))["state"] == "cancelled"
    await asyncio.sleep(1)
    beats = (sshd.home / "beat").read_text()
    await asyncio.sleep(0.3)
    assert (sshd.home / "beat").read_text() == beats
    assert (await gateway.ok("gateway.job.cancel", id=job))["outcome"] == "unchanged"


async def test_jobs_undos_outputs_and_audit_rows_belong_to_their_caller(make_notes, note):
    gateway = make_notes(QUICK_JOBS)

    async def as_(name, tool, **arguments):
        return (await gateway.gateway.call(tool, {**arguments, "response_format": "json"}, caller=Caller(name))).data

    job = await start(gateway, "sleep 20", caller=Caller("ann"))
    undo = (await as_("ann", "notes_write", action="note.append", path=str(note), content="x"))["undo"]
    output = (await as_("ann", "notes", action="echo", text="x" * 20_000))["notes"][0].rpartition("=")[2][:-1]
    for action in ("audit", "job.list", "undo.list"):
        assert (await as_("bob", "gateway", action=action))["items"] == []
        assert (await as_("ann", "gateway", action=action))["items"]
    for action, key in (("job.get", job), ("job.cancel", job), ("undo.apply", undo), ("output", output)):
        assert (await as_("bob", "gateway_write", action=action, id=key))["error"]["kind"] == "not_found"
    assert (await as_("bob", "gateway", action="audit", caller="ann"))["items"] == []


@pytest.mark.parametrize(
    ("filters", "actions"),
    [
        ({}, ["notes.note.append", "notes.note.show", "notes.count"]),
        ({"match": "notes.note"}, ["notes.note.append", "notes.note.show"]),
        ({"match": "*.show"}, ["notes.note.show"]),
        ({"match": "x' OR 1 --"}, []),
        ({"outcome": "error"}, ["notes.note.show"]),
        ({"outcome": "not_found"}, ["notes.note.show"]),
        ({"host": "b*"}, ["notes.count"]),
        ({"host": "gone"}, []),
        ({"since": "1h", "limit": 1, "offset": 2}, ["notes.count"]),
        ({"until": "1h"}, []),
        ({"caller": "other"}, []),
    ],
)
async def test_audit_filters(make_notes, note, sshd, filters, actions):
    gateway = make_notes({"hosts": ["box"]})
    await gateway.ok("notes.count")
    await gateway.fails("notes.note.show", "not_found", path="none", host="local")
    await gateway.ok("notes.note.append", path=str(note), content="x", host="local")
    assert [row["action"] for row in (await gateway.ok("gateway.audit", **filters))["items"]] == actions


async def test_audit_rows_hold_no_secret_and_no_file_content(notes, note):
    await notes.ok("notes.echo", text="API_TOKEN=abcdefgh")
    undo = (await notes.ok("notes.note.append", path=str(note), content="private words"))["undo"]
    change, read = (await notes.ok("gateway.audit"))["items"]
    assert (change["arguments"]["content"], change["undo"], change["effect"]) == ("[13 characters]", undo, "write")
    assert "abcdefgh" not in str([tuple(row) for row in notes.gateway.state.database.run("SELECT * FROM audit")])
    assert read["arguments"] == {"text": "API_TOKEN=[masked]"}


async def test_old_audit_rows_and_undos_go(make_notes, note):
    gateway = make_notes({"limits": {"audit_days": 1, "undo_days": 1}})
    undo = (await gateway.ok("notes.note.append", path=str(note), content="x"))["undo"]
    await gateway.ok("notes.count")
    database = gateway.gateway.state.database
    for table in ("audit", "undo"):
        database.run(f"UPDATE {table} SET at = ?", time.time() - 3 * 86400)
    database.run("UPDATE audit SET at = ? WHERE action = 'notes.count'", time.time() - 86500)
    later = make_notes({"limits": {"audit_days": 1, "undo_days": 1}})
    await later.fails("gateway.undo.apply", "not_found", id=undo)
    assert [row["action"] for row in (await later.ok("gateway.audit"))["items"]] == [
        "gateway.undo.apply",
        "notes.count",
    ]
    newer = (await later.ok("notes.note.append", path=str(note), content="y"))["undo"]
    assert [row["id"] for row in database.run("SELECT id FROM undo")] == [newer]


async def test_a_clock_that_is_far_ahead_erases_nothing(make_notes, note, monkeypatch):
    undo = (await make_notes().ok("notes.note.append", path=str(note), content="x"))["undo"]
    now = time.time
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: now() + 400 * 86400)
        for content in "yz":
            await make_notes().ok("notes.note.append", path=str(note), content=content)
    later = make_notes()
    assert undo in [row["id"] for row in (await later.ok("gateway.undo.list"))["items"]]
    assert undo in [row["undo"] for row in (await later.ok("gateway.audit"))["items"]]


async def test_metrics(notes):
    for text in ("a", "b", "crash"):
        await notes.call("notes.echo", text=text)
    await notes.ok("notes.count")
    echo, count = (await notes.ok("gateway.metrics"))["items"]
    assert (echo["action"], echo["calls"], echo["errors"], count["calls"]) == ("notes.echo", 3, 1, 1)
    assert 0 < count["median_ms"] <= count["p95_ms"] <= count["max_ms"]


async def test_find_ranks_open_actions(make_notes):
    best = (await make_notes().ok("gateway.find", query="adding to my notes"))["items"][0]
    assert (best["tool"], best["subaction"], best["required"]) == ("notes_write", "append", ["path", "content"])
    closed = await make_notes({"policy": {"write": "deny"}}).ok("gateway.find", query="adding to my notes")
    assert closed["items"] and all(row["effect"] == "read" for row in closed["items"])
    assert (await make_notes().ok("gateway.find", query="xylophone"))["items"] == []


async def test_a_batch_reads_and_never_changes(notes, note):
    calls = [
        {"tool": "notes", "arguments": {"action": "note", "subaction": "show", "path": str(note)}},
        {"tool": "notes_write", "arguments": {"action": "note.append", "path": str(note), "content": "x"}},
        {"tool": "gateway", "arguments": {"action": "batch", "calls": [{"tool": "notes"}]}},
    ]
    items = (await notes.ok("gateway.batch", calls=calls))["items"]
    assert [item["is_error"] for item in items] == [False, True, True] and items[0]["result"]["content"] == "one"
    assert "## notes note.show" in await notes.text("gateway.batch", calls=calls) and note.read_text() == "one"
    await notes.fails("gateway.batch", "failed", calls=calls[1:])
    await notes.fails("gateway.batch", "invalid_input", calls=calls * 7)


async def test_a_busy_caller_does_not_push_out_anothers_outputs(notes):
    outputs = notes.gateway.state.outputs
    outputs.save("quiet", "ann", "hers")
    busy = [f"o{number}" for number in range(101)]
    for output in busy:
        outputs.save(output, "bob", "his")
    assert outputs.get("quiet", "ann") == "hers"
    assert [outputs.get(output, "bob") for output in busy] == [None, *["his"] * 100]


async def test_a_busy_caller_does_not_push_out_anothers_jobs():
    jobs = Jobs()
    for caller in ["ann", *["bob"] * 110]:
        job, go = Job(caller, None, Masker()), asyncio.Event()
        await jobs.run(job, go.wait(), 0)
        go.set()
        await job.task
    assert [job.caller for job in jobs.detached.values()] == ["ann", *["bob"] * 101]
