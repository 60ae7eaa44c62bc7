"""The state folder: private, shared between processes, and readable by every later release."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import mcp
import pytest

from opsgate.server.endpoint import Endpoint
from opsgate.state import database
from tests.support.client import Person

CHILD = """
import asyncio, os, signal, sys
from opsgate import Gateway, Machine
from opsgate.state.database import Database
from tests.core.notes_plugin import plugin

path, content, times, steps = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])

def counted(function):
    def step(*arguments, **options):
        global steps
        if (steps := steps - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)
    return step

Database.change, Machine.run, Machine.shell = map(counted, (Database.change, Machine.run, Machine.shell))

async def main():
    async with Gateway({}, plugins=[plugin]) as gateway:
        for _ in range(times):
            reply = await gateway.call("notes_write", {"action": "note.append", "path": path, "content": content})
            assert not reply.is_error, reply.text

asyncio.run(main())
"""


@pytest.fixture
def spawn(note, pytestconfig):
    def spawn(content, times=1, die_at_step=0):
        argv = [sys.executable, "-c", CHILD, note, content, str(times), str(die_at_step)]
        return subprocess.Popen(argv, env={**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)})

    return spawn


async def test_state_is_private(notes, note):
    await notes.ok("notes.note.append", path=str(note), content="x")
    folder = notes.gateway.config.state_dir
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}


async def test_processes_that_start_together_share_it_and_take_turns(notes, note, spawn):
    children = [spawn(letter, times=10) for letter in "abcd"]
    assert [child.wait() for child in children] == [0] * 4
    assert "".join(sorted(note.read_text()[3:])) == "a" * 10 + "b" * 10 + "c" * 10 + "d" * 10
    assert (await notes.ok("gateway.audit", outcome="ok"))["total"] == 40


async def test_a_gateway_killed_at_any_step_leaves_a_row_and_an_undo(notes, note, spawn):
    changed_when_killed = 0
    for step in range(1, 50):
        code = spawn("x", die_at_step=step).wait()
        if code == 0:
            break
        assert code == -signal.SIGKILL
        assert tuple(notes.gateway.state.database.run("PRAGMA integrity_check")[0]) == ("ok",)
        if note.read_text() != "one":
            changed_when_killed += 1
            row = (await notes.ok("gateway.audit", match="notes"))["items"][0]
            assert row["outcome"] == "started"
            await notes.ok("gateway.undo.apply", id=row["undo"])
            assert note.read_text() == "one"
    assert code == 0 and changed_when_killed >= 3


async def test_a_later_schema_is_reached_by_migration_and_a_newer_one_is_left_alone(make_notes, note, monkeypatch):
    undo = (await make_notes().ok("notes.note.append", path=str(note), content="x"))["undo"]
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "CREATE TABLE later (id)"))
        later = make_notes()
        await later.ok("gateway.undo.apply", id=undo)
    assert note.read_text() == "one"
    failure = await make_notes().fails("notes.note.append", "failed", path=str(note), content="x")
    assert "newer opsgate" in failure["error"]["message"] and note.read_text() == "one"
    with closing(sqlite3.connect(later.gateway.state.database.path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (len(database.MIGRATIONS) + 1,)


async def test_without_usable_state_reads_go_on_and_changes_do_not_start(make_notes, note):
    gateway = make_notes({"state_dir": note / "state"})
    await gateway.ok("notes.note.show", path=str(note))
    failure = await gateway.fails("notes.note.append", "failed", path=str(note), content="x")
    assert "state_dir" in failure["error"]["hint"] and note.read_text() == "one"


@pytest.fixture
async def rival(notes, note):
    """Another connection, which holds the state's write lock until it is rolled back."""
    await notes.ok("notes.note.show", path=str(note))
    with closing(sqlite3.connect(notes.gateway.state.database.path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


@pytest.mark.filterwarnings("ignore:ping is removed")
async def test_pings_and_reads_are_answered_while_a_change_waits_for_the_write_lock(notes, note, rival):
    change = asyncio.create_task(notes.ok("notes.note.append", path=str(note), content="x"))
    async with mcp.Client(Endpoint(notes.gateway), mode="legacy") as client:
        await client.send_ping()
    for _ in range(3):
        await notes.ok("notes.note.show", path=str(note))
    assert (await notes.ok("gateway.audit"))["total"] == 1
    assert not change.done() and note.read_text() == "one"

    rival.rollback()
    await change
    assert (await notes.ok("gateway.audit", match="notes"))["total"] == 5 and note.read_text() == "onex"


async def test_a_change_gives_up_on_a_write_lock_that_is_never_released(notes, note, rival, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.2)
    failure = await notes.fails("notes.note.append", "failed", path=str(note), content="x")
    assert "Another process" in failure["error"]["hint"] and note.read_text() == "one"


async def test_queued_rows_are_written_before_the_gateway_closes(notes, make_notes, note, rival):
    await notes.ok("notes.note.show", path=str(note))
    asyncio.get_running_loop().call_later(0.1, rival.rollback)
    await notes.gateway.aclose()
    assert (await make_notes().ok("gateway.audit"))["total"] == 2


async def test_a_change_cancelled_while_its_undo_is_saved_leaves_no_undo(notes, note, monkeypatch):
    loop, undos = asyncio.get_running_loop(), notes.gateway.state.undos
    save, cancelled = undos.save, threading.Event()

    def cancel():
        change.cancel()
        loop.call_later(0.05, cancelled.set)

    def slow_save(step):
        loop.call_soon_threadsafe(cancel)
        cancelled.wait()
        save(step)

    monkeypatch.setattr(undos, "save", slow_save)
    change = asyncio.create_task(notes.call("notes.note.append", path=str(note), content="x"))
    with pytest.raises(asyncio.CancelledError):
        await change
    assert (await notes.ok("gateway.undo.list"))["items"] == [] and note.read_text() == "one"


async def test_no_call_uses_the_database_on_the_event_loop(make_notes, note, monkeypatch):
    threads, use = set(), database._Connection.use
    monkeypatch.setattr(database._Connection, "use", lambda *a: threads.add(threading.current_thread()) or use(*a))
    notes = make_notes({"policy": {"write": "ask"}, "limits": {"page_bytes": 1000}})
    append = {"action": "note.append", "path": str(note), "content": "x", "response_format": "json"}
    for ok in (False, True):
        async with mcp.Client(Endpoint(notes.gateway), elicitation_callback=Person(ok=ok)) as client:
            answer = await client.call_tool("notes_write", append)
            assert answer.is_error != ok
            if ok:
                undo = {"action": "undo.apply", "id": answer.structured_content["undo"]}
                assert not (await client.call_tool("gateway_write", undo)).is_error
    [cut] = (await notes.ok("gateway.batch", calls=[{"tool": "gateway", "arguments": {"action": "help"}}] * 9))["notes"]
    await notes.ok("gateway.output", id=cut.rpartition("id=")[2].rstrip("."))
    for action in ("audit", "metrics", "undo.list"):
        await notes.ok(f"gateway.{action}")
    assert threads and threading.current_thread() not in threads
