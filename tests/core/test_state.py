"""The state folder: private, shared between processes, and readable by every later release."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from opsgate.state import database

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
