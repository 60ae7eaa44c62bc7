"""The console shows what an earlier release stored."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from opsgate.background.scheduler import next_turn
from opsgate.config.unattended import Schedule
from tests.console.sites import Site
from tests.promises.samples import SAVED

SAMPLE = json.loads((SAVED / "console.json").read_text())


@pytest.fixture
def open_site(home):
    def open_site(dump, *tables):
        (home / "state").mkdir()
        with closing(sqlite3.connect(home / "state/state.db")) as database, database:
            database.executescript((SAVED / dump).read_text())
            for table in tables:
                database.execute(f"UPDATE {table} SET expires = ?", [time.time() + 3600])
        return Site(home, {"state_dir": home / "state", "limits": {"audit_days": 365_000}})

    return open_site


def test_questions_sessions_findings_and_turns_open(open_site):
    with open_site("console.sql", "approval", "session", "mute") as site:
        state, owner = site.state, site.start().http(signed_in=False)
        owner.cookies["opsgate_session"] = SAMPLE["cookie"]
        assert state.questions.get(SAMPLE["waiting"]).sheet.text() == SAMPLE["text"]
        assert "Part of this cannot be undone" in owner.get(f"plans/{SAMPLE['waiting']}").text
        assert "Not today" in owner.get(f"plans/{SAMPLE['declined']}", follow_redirects=True).text
        [watched] = state.watchlist.all()
        assert (watched.finding.evidence, watched.told) == ("93% used", "warning") and watched.is_confirmed
        assert list(state.watchlist.mutes()) == [watched.id]
        state.database.change("UPDATE message SET at = ?", time.time())
        assert state.outbox.next_for("service")[1].title == "A title"
        turn = next_turn(state, Schedule(**SAMPLE["schedule"]))
        assert 0 < turn.timestamp() - state.turns.last("schedule:chores").at <= 7 * 86_400


@pytest.mark.parametrize("dump", ["0.1.0/state.sql", "runs.sql"])
def test_plans_and_runs_from_before_the_console_are_shown(open_site, dump):
    with open_site(dump, "approval") as site:
        owner = site.start().http()
        pages = [f"runs/{run.id}" for run in site.runs()]
        assert len(pages) >= 3 and all(owner.get(page).status_code == 200 for page in ["", "runs", *pages])
        for question in site.state.approvals.waiting():
            assert question.text.splitlines()[-1] in owner.get(f"plans/{question.id}").text
