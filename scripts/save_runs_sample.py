"""Write tests/promises/saved/runs.sql and runs.json: a state of schema 2, and what this release reads from it."""

import asyncio
import json

from opsgate import Gateway
from opsgate.testing import Harness
from tests.promises.samples import SAVED, dump_state, in_sample_home
from tests.runs.calls import edit, shell


async def record() -> dict[str, object]:
    async with Gateway({"state_dir": "state"}) as gateway:
        ops = Harness(gateway)
        await ops.ok("scout.exec", command="echo done")
        await ops.ok("gateway.run", title="Two edits", steps=[edit("~/file", "1", "2"), edit("~/file", "2", "3")])
        await ops.fails("gateway.run", "failed", steps=[shell("echo said; exit 3"), shell("true")])
        for word, answer in (("refused", gateway.refuse), ("granted", lambda id_: gateway.approve(id_, grant=True))):
            question = (await ops.call("scout.exec", command=f"echo {word}")).question
            assert question
            answer(question.id)
        await ops.ok("scout.exec", command="echo granted")
        await ops.ok("scout.exec", command="sleep 1", detach=True)
        runs = [row["id"] for row in (await ops.ok("gateway.job.list"))["items"]]
        answers: dict[str, object] = {run: (await ops.call("gateway.job.get", id=run)).data for run in runs[1:]}
        (SAVED / "runs.sql").write_text(dump_state("state/state.db"))
        return {"detached": runs[0], "answers": answers}


with in_sample_home() as home:
    (home / "file").write_text("1\n")
    (SAVED / "runs.json").write_text(json.dumps(asyncio.run(record()), indent=1) + "\n")
