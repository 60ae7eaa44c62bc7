"""Runs that start by themselves."""

import asyncio
import shutil
from datetime import datetime
from itertools import islice

import pytest

from opsgate.config.unattended import Schedule
from tests.console.sites import eventually, monthly
from tests.runs.calls import shell, step

ALLOWED = {"policy": {"destroy": "allow"}}


async def test_a_new_one_waits_for_its_turn_and_turns_that_were_missed_run_once(make_site, ntfy, home):
    config = {"schedules": [monthly(shell("echo x >>log"))], "notify": ntfy.url, **ALLOWED}
    site, _ = make_site(config), make_site(config)
    await eventually(lambda: site.state.turns.last("schedule:chores"))
    assert site.runs() == []
    site.state.database.change("UPDATE turn SET at = at - 400 * 86400")
    assert (await ntfy.message(1))["title"] == "Done: chores"
    site.stop()
    await site.miss_turn("chores")
    await ntfy.message(2)
    assert (home / "log").read_text() == "x\nx\n" and [run.caller for run in site.runs()] == ["schedule:chores"] * 2
    assert "At 03:00 on the" in site.start().http().get("runs").text


async def test_a_risky_one_waits_for_a_day_or_until_its_next_turn_and_outlives_a_restart(make_site, home):
    site = make_site({"schedules": [monthly(shell("echo x >>log"))]})

    async def next_question(*earlier):
        await site.miss_turn("chores")
        ids = {asked.id for asked in earlier}
        return await eventually(lambda: next((a for a in site.state.questions.waiting(9, 0) if a.id not in ids), None))

    first = await next_question()
    assert first.expires - first.at == pytest.approx(86_400, abs=5)
    second = await next_question(first)
    site.state.approvals.answer(second.id, "refused", "the owner")
    third = await next_question(second)
    site.stop()
    site.start().state.approvals.answer(third.id, "once", "the owner")
    await site.ended(third.run)
    await next_question(third)
    assert [run.state for run in site.runs()] == ["expired", "declined", "done", "waiting"]
    assert (home / "log").read_text() == "x\n"


async def test_a_turn_or_a_yes_is_not_lost_when_the_console_stops_while_it_plans(make_site, sshd, home):
    """The plan reads a file on a host whose `stat` can be held up."""
    (sshd.home / "bin").mkdir()
    slow = sshd.home / "bin/stat"
    slow.write_text(
        f'#!/bin/sh\nwhile [ -e ~/hold ]; do touch ~/held; sleep 0.1; done\nexec {shutil.which("stat")} "$@"\n'
    )
    slow.chmod(0o755)
    sshd.env["PATH"] = f"{sshd.home}/bin:{sshd.env['PATH']}"
    (sshd.home / "file").write_text("1\n")
    change = step("scout.edit", target="box:~/file", old="1", new="2")
    site = make_site({"hosts": ["box"], "schedules": [monthly(change)]})

    async def restart_while_planning():
        await eventually((sshd.home / "held").exists)
        assert await asyncio.to_thread(site.stop) == 0
        (sshd.home / "hold").unlink()
        await asyncio.sleep(0.3)
        (sshd.home / "held").unlink()
        site.start()

    (sshd.home / "hold").touch()
    await site.miss_turn("chores")
    await restart_while_planning()
    [asked] = await eventually(lambda: site.state.questions.waiting(9, 0))
    (sshd.home / "hold").touch()
    site.state.approvals.answer(asked.id, "once", "the owner")
    await restart_while_planning()
    assert (await site.ended(asked.run)).state == "done" and (sshd.home / "file").read_text() == "2\n"


async def test_none_overlaps_itself(make_site, home):
    site = make_site({"schedules": [monthly(shell("echo x >>log; until [ -e go ]; do sleep 0.1; done"))], **ALLOWED})
    await site.miss_turn("chores")
    await eventually((home / "log").exists)
    await site.miss_turn("chores")
    await eventually(lambda: "skips a turn" in site.log.read_text())
    (home / "go").touch()
    [run] = site.runs()
    assert (await site.ended(run.id)).state == "done" and (home / "log").read_text() == "x\n"


async def test_one_that_cannot_start_is_a_failed_run_and_one_with_nothing_to_do_is_no_message(make_site, ntfy, home):
    (home / "file").write_text("same\n")
    idle = monthly(step("scout.write", target="local:~/file", content="same\n"), name="idle")
    site = make_site(
        {
            "schedules": [idle, monthly(shell("true"))],
            "notify": ntfy.url,
            "policy": {"rules": [{"match": "scout.exec", "do": "deny"}]},
        }
    )
    await site.miss_turn("idle")
    assert (await site.ended((await eventually(site.runs))[0].id)).state == "done"
    await site.miss_turn("chores")
    failed = await ntfy.message(1)
    assert "Policy denies scout.exec" in site.http().get(failed["click"].partition("/console/")[2]).text
    site.stop()
    assert ntfy.titles() == ["Failed: chores", "New sign-in to the console"]


@pytest.mark.parametrize(
    ("since", "turns"),
    [
        ("2027-03-27T12:00+01:00", ["2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"]),
        ("2027-10-30T12:00+02:00", ["2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"]),
        ("2027-10-31T02:10+01:00", ["2027-11-01T02:30+01:00", "2027-11-02T02:30+01:00"]),
    ],
)
@pytest.mark.parametrize("is_the_machines_zone", [False, True])
def test_it_runs_once_on_the_nights_when_clocks_change(since, turns, is_the_machines_zone, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin" if is_the_machines_zone else "Asia/Tokyo")
    zone = None if is_the_machines_zone else "Europe/Berlin"
    schedule = Schedule(name="nightly", cron="30 2 * * *", timezone=zone, steps=[shell("true")])
    found = islice(schedule.turns_after(datetime.fromisoformat(since).timestamp()), 2)
    assert [turn.isoformat(timespec="minutes") for turn in found] == turns
