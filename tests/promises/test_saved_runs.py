"""Runs that an earlier release stored read as they did, and their undos work."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.promises.samples import SAMPLE_HOME, SAVED


def read(name, home):
    return (SAVED / name).read_text().replace(SAMPLE_HOME, str(home))


@pytest.fixture
def sample(home):
    (home / "state").mkdir()
    with closing(sqlite3.connect(home / "state/state.db")) as database:
        database.executescript(read("runs.sql", home))
    return json.loads(read("runs.json", home))


@pytest.fixture
def ops(make_gateway, sample, home):
    return make_gateway({"state_dir": home / "state", "limits": {"undo_days": 365_000, "audit_days": 365_000}})


async def test_each_run_reads_as_it_did(ops, sample):
    assert {then["state"] for then in sample["answers"].values()} == {"done", "failed", "declined"}
    for run, then in sample["answers"].items():
        now = (await ops.call("gateway.job.get", id=run)).data
        assert {key: now[key] for key in then} == then
    assert (await anext(ops.gateway.events(after=0))).kind == "asked"


async def test_a_runs_undo_takes_back_its_steps(ops, sample, home):
    (home / "file").write_text("3\n")
    [undo] = [then["undo"] for then in sample["answers"].values() if then["title"] == "Two edits"]
    assert not (await ops.call("gateway.undo.apply", id=undo)).is_error and (home / "file").read_text() == "1\n"


async def test_a_detached_command_is_collected(ops, sample):
    [command] = ops.gateway.state.runs.get(sample["detached"]).detached
    os.makedirs(command["folder"])
    for name, text in {"pid": "0\n", "stdout": "slept\n", "stderr": "", "exit": "0\n"}.items():
        (Path(command["folder"]) / name).write_text(text)
    assert (await ops.ok("gateway.job.get", id=sample["detached"]))["result"]["stdout"] == "slept\n"


def test_the_migration_to_schema_3_keeps_every_row(ops, home):
    def dump():
        with closing(sqlite3.connect(home / "state/state.db")) as database:
            return set(database.iterdump()), database.execute("PRAGMA user_version").fetchone()

    before, old = dump()
    ops.gateway.state.database.run("SELECT 1 FROM question")
    after, new = dump()
    assert before < after and (old, new) == ((2,), (3,))
