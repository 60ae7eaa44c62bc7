"""Write tests/promises/saved/console.sql and console.json: a state of schema 3, and the ids in it."""

import asyncio
import json
from dataclasses import replace

from opsgate import Finding, Gateway, NextCall
from opsgate.background.scheduler import Scheduler
from opsgate.background.watcher import Watcher
from opsgate.state.outbox import Message
from opsgate.testing import Harness
from opsgate_homelab import plugin as homelab
from tests.promises.samples import SAVED, dump_state, in_sample_home
from tests.runs.calls import edit, shell

SCHEDULE = {"name": "chores", "cron": "0 9 * * 0", "timezone": "UTC", "steps": [shell("true")]}
FULL = Finding(
    host="local",
    severity="warning",
    kind="disk_full",
    subject="/srv",
    evidence="93% used",
    next=NextCall.of("scout.df"),
)


async def findings(*_: object) -> list[Finding]:
    return [FULL]


async def record() -> dict[str, object]:
    config = {"state_dir": "state", "watch": {}, "schedules": [SCHEDULE]}
    async with Gateway(config, plugins=[replace(homelab, findings=findings, watch=None)]) as gateway:
        ops, state = Harness(gateway), gateway.state
        waiting = await ops.call("gateway.run", title="Two steps", steps=[edit("~/file", "1", "2"), shell("true")])
        declined = await ops.call("scout.exec", command="true")
        assert waiting.question and declined.question
        state.approvals.answer(declined.question.id, "refused", "Firefox on Android in the console", "Not today")
        for _ in range(3):
            state.database.change("DELETE FROM turn")
            await Watcher(gateway.services).tick()
        await Scheduler(gateway.services).tick()
        state.watchlist.mute(state.watchlist.all()[0].id, 3600)
        cookie = state.sessions.sign_in(state.sessions.new_link(), "Firefox on Android", 3600)
        state.outbox.add("m1", Message("A title", "A body", "health", "warning"), ["service"])
        (SAVED / "console.sql").write_text(dump_state("state/state.db"))
        asked = {"waiting": waiting.question.id, "text": waiting.question.text, "declined": declined.question.id}
        return {**asked, "cookie": cookie, "schedule": SCHEDULE}


with in_sample_home() as home:
    (home / "file").write_text("1\n")
    (SAVED / "console.json").write_text(json.dumps(asyncio.run(record()), indent=1) + "\n")
