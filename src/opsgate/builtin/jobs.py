import asyncio
import time
from typing import Any, Literal

from pydantic import Field

from opsgate.builtin import gateway_tool
from opsgate.model.errors import Failed, NotFound
from opsgate.model.inputs import Input, Paged, Word
from opsgate.model.results import Result
from opsgate.output.rendering import Quoted
from opsgate.pipeline.call import Call
from opsgate.pipeline.jobs import Job
from opsgate.tools.plans import Plan

SHOWN_OUTPUT = 4000


class JobRow(Result):
    id: str
    action: str
    state: Literal["running", "done", "failed", "cancelled"]
    seconds: int


class JobState(JobRow):
    output: str = ""
    """The end of what it has reported, until there is a result."""
    result: dict[str, Any] | None = None
    """What the call itself would have answered."""
    answer: str = Field("", exclude=True)

    def text(self) -> str:
        below = self.answer or (str(Quoted("output so far", self.output.rstrip("\n"))) if self.output else "")
        return f"job {self.id} ({self.action}): {self.state} after {self.seconds} s\n{below}".rstrip()


def _row(job: Job) -> JobRow:
    state: Literal["running", "done", "failed", "cancelled"] = "running"
    if job.task.done():
        state = "cancelled" if job.task.cancelled() else "failed" if job.task.result().is_error else "done"
    return JobRow(id=job.id, action=job.action, state=state, seconds=round((job.ended or time.time()) - job.started))


def _own_jobs(call: Call) -> dict[str, Job]:
    return {key: job for key, job in call.services.jobs.detached.items() if call.caller.owner in (None, job.caller)}


def _job(call: Call, key: str) -> Job:
    if job := _own_jobs(call).get(key):
        return job
    hint = "job.list shows them. Jobs end with the gateway's process; gateway audit shows how a change ended."
    raise NotFound(f"There is no job {key}.", hint)


@gateway_tool.read("job", "list")
async def list_jobs(call: Call, params: Paged) -> list[JobRow]:
    """The calls that went on in the background, newest first."""
    return [_row(job) for job in reversed(_own_jobs(call).values())]


class JobInput(Input):
    id: Word


class GetJobInput(JobInput):
    wait_seconds: int = Field(0, ge=0, le=3600, description="Wait this long for it to end")


@gateway_tool.read("job", "get")
async def get_job(call: Call, params: GetJobInput) -> JobState:
    """A job's result, or its output so far.

    It waits no longer than `limits.inline_seconds`, and fails if the job did.
    """
    job = _job(call, params.id)
    call.job.stays_inline = True
    await asyncio.wait([job.task], timeout=min(params.wait_seconds, call.context.limits.inline_seconds))
    state = JobState(**dict(_row(job)))
    if state.state in ("running", "cancelled"):
        state.output = job.masker.text(job.output.decode(errors="replace"))[-SHOWN_OUTPUT:]
        return state
    reply = job.task.result()
    state.result, state.answer = reply.data, reply.markdown
    call.media += reply.media
    if reply.error:
        failure = Failed(f"The job {job.id} failed.", result=state)
        failure.kind = reply.error.kind
        raise failure
    return state


@gateway_tool.change("job", "cancel")
async def cancel_job(call: Call, params: JobInput) -> Plan:
    """Stop a job, and end its processes on every host. What it has already changed keeps its undo."""
    job = _job(call, params.id)

    async def apply() -> JobRow:
        await call.services.jobs.cancel(job)
        return _row(job)

    return Plan([] if job.task.done() else [f"stop job {job.id} ({job.action})"], apply, result=_row(job))
