"""Calls that opsgate makes itself, for a schedule or for the owner in the console."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call, Services
from opsgate.pipeline.recall import stored
from opsgate.pipeline.stages import run_call
from opsgate.safety.policy import CONSOLE, Caller, Policy

ASKING_CONSOLE = replace(CONSOLE, policy=Policy.model_construct(write="ask"))
"""Its changes always show their plan first."""


async def call_gateway(
    services: Services, caller: Caller, arguments: Mapping[str, Any], *, title: str = "", seconds: float | None = None
) -> Reply:
    """A change of the `gateway` tool. A failure always has a run, which the reply names as its `job`."""
    await services.refresh()
    state, call = services.state, Call(services, caller)
    job = call.job
    job.can_ask = job.is_awaited = caller.name == CONSOLE.name
    await state.write(state.approvals.start_afresh, caller.name)
    reply = await run_call(call, services.registry.write_tool("gateway"), arguments, seconds=seconds)
    if reply.error and not reply.question and not job.is_recorded:

        def write() -> None:
            state.runs.add(job.id, caller.name, call.entry.action, state="running", title=title, hosts=call.entry.hosts)
            state.runs.end(job.id, "failed", answer=stored(reply))

        await state.write(state.database.atomically, write)
        if not job.can_ask:
            services.notices.run_ended(job.id)
    return replace(reply, job=job.id) if reply.error and not reply.question else reply
