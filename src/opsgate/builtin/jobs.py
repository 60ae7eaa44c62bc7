import asyncio
import time
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from opsgate.builtin import gateway_tool
from opsgate.model.errors import Denied, Failed
from opsgate.model.inputs import Input, Paged, Word
from opsgate.model.results import Page, Result
from opsgate.output.rendering import Quoted
from opsgate.pipeline.call import Call
from opsgate.pipeline.job_views import JobView, record_of
from opsgate.pipeline.runs import declined
from opsgate.state.runs import RunRecord, RunState
from opsgate.tools.plans import Plan

POLL_SECONDS = 0.1


class JobRow(Result):
    id: str
    action: str
    state: RunState
    seconds: int
    at: datetime
    title: str
    hosts: list[str]

    @classmethod
    def fields(cls, run: RunRecord) -> dict[str, Any]:
        seconds = round((run.ended or time.time()) - (run.started or run.at))
        named = {name: getattr(run, name) for name in ("id", "action", "state", "title", "hosts")}
        return named | {"seconds": seconds, "at": datetime.fromtimestamp(int(run.at), UTC)}


class JobState(JobRow):
    caller: str
    approver: str | None
    """Who or what let it start: policy, a grant, or a person and where they answered."""
    effects: list[str]
    undo: str | None
    output: str = ""
    """The end of what it has reported."""
    result: dict[str, Any] | None = None
    """What the call itself would have answered."""
    answer: str = Field("", exclude=True)

    def text(self) -> str:
        by = f", approved by {self.approver}" if self.approver not in (None, "policy") else ""
        shows_output = self.output and (self.state in ("cancelled", "interrupted") or not self.answer)
        output = [str(Quoted("output so far", self.output.rstrip("\n")))] if shows_output else []
        heading = f"job {self.id} ({self.action}): {self.state} after {self.seconds} s{by}"
        return "\n".join([heading, *output, self.answer]).rstrip()


@gateway_tool.read("job", "list")
async def list_jobs(call: Call, params: Paged) -> Page[JobRow]:
    """Every change's run, from any process, and this gateway's reads that went on in the background. Newest first."""
    state, owner = call.services.state, call.caller.owner
    await state.read(state.runs.sweep)
    stored, total = await state.read(state.runs.newest, owner, params.offset + params.limit)
    jobs = [job for job in call.services.jobs.detached.values() if owner in (None, job.caller) and not job.is_recorded]
    runs = sorted([*stored, *map(record_of, jobs)], key=lambda run: -run.at)
    return Page(items=[JobRow(**JobRow.fields(run)) for run in runs], total=total + len(jobs))


class JobInput(Input):
    id: Word


class GetJobInput(JobInput):
    wait_seconds: int = Field(0, ge=0, le=3600, description="Wait this long for it to end")


@gateway_tool.read("job", "get")
async def get_job(call: Call, params: GetJobInput) -> JobState:
    """A job's result, or its output so far. An approval's id works too, and waits for the user's answer and the result.

    It waits no longer than `limits.inline_seconds`. It fails if the job failed, or was declined or interrupted.
    """
    view = JobView(call, params.id)
    call.job.stays_inline |= not call.is_step
    most = call.context.limits.inline_seconds if call.seconds is None else call.seconds
    deadline = time.monotonic() + min(params.wait_seconds, most)
    while not (run := await view.read(may_wait=deadline - time.monotonic() > 1)).ended and time.monotonic() < deadline:
        if _is_to_ask(call, run):
            break
        await asyncio.sleep(POLL_SECONDS)
    if _is_to_ask(call, run):
        call.question = call.services.answers.question_of(run)
    return await _report(call, view, run)


def _is_asking(run: RunRecord) -> bool:
    return run.state == "waiting" and not run.answered


def _is_to_ask(call: Call, run: RunRecord) -> bool:
    """Whether this call's reply should put the run's question to a person."""
    is_own_request = run.caller == call.caller.name and not call.is_step and not call.in_batch
    return is_own_request and _is_asking(run) and run.question in call.services.answers.untold


async def _report(call: Call, view: JobView, run: RunRecord) -> JobState:
    more = {name: getattr(run, name) for name in ("caller", "approver", "effects", "undo", "output")}
    state, answers = JobState(**JobRow.fields(run), **more), call.services.answers
    is_watched = bool(run.started) or answers.expects(run.id)
    if _is_asking(run):
        hint = answers.hint(run.question or "", is_watched=is_watched)
        call.context.note(f"It waits for the user. {hint.replace('this same call', 'the call that asked')}")
    elif run.state == "waiting" and not is_watched:
        call.context.note("It has been approved. If the gateway that asked has gone, repeat the call that asked.")
    await view.mark_delivered(run)
    if run.state in ("declined", "expired"):
        unanswered = Denied("Its approval was not given, or not used, in time. Nothing was changed.", "Call again.")
        refusal = (
            await declined(call.services.state, run.action, run.question) if run.state == "declined" else unanswered
        )
        refusal.result = state
        raise refusal
    if reply := view.reply(run):
        state.result, state.answer = reply.data, reply.markdown
        call.media += reply.media
        if reply.error and run.state != "cancelled":
            failure = Failed(f"The job {run.id} {'failed' if run.state == 'failed' else 'was interrupted'}.")
            failure.kind, failure.result = reply.error.kind, state
            raise failure
    return state


@gateway_tool.change("job", "cancel")
async def cancel_job(call: Call, params: JobInput) -> Plan:
    """Stop a job in any process, withdraw its question, or dismiss one that was interrupted.

    A command, build or pull is stopped. Any other change that has begun first finishes or goes back; cancelling it
    a second time cuts it short, and is a destroy. So is cancelling an upgrade or a restore.
    """
    view = JobView(call, params.id)
    run = await view.read(collect=False)
    name, row = f"job {run.id} ({run.action})", JobRow(**JobRow.fields(run))
    if run.ended and (run.state != "interrupted" or run.settled):
        return Plan(result=row)
    if why := await view.out_of_reach(run):

        async def give_up() -> JobRow:
            return JobRow(**JobRow.fields(await view.give_up(run)))

        warning = f"{why} So its command cannot be stopped, and may run on. Its result will never be collected."
        return Plan([f"give up on {name}"], give_up, destroys=True, warnings=[warning], result=row)

    async def apply() -> JobRow:
        async with call.context.stoppable():
            ended = await view.stop(run)
        if ended.state in ("done", "failed"):
            call.context.note("It had begun, and ran to its end. job.get has its result.")
        return JobRow(**JobRow.fields(ended))

    warnings = []
    if any(not command.seconds for command in view.commands(run)):
        warnings.append("It has no time limit, since stopping a package manager can leave packages half configured.")
    elif run.started and not run.ended and _is_risky_to_cancel(call, run):
        warnings.append("It replaces data. Once it has begun to, it goes on to its end, so that the data is whole.")
    if run.stop_requests and not run.ended and not run.detached:
        warnings.append(
            "It is still finishing after an earlier cancel. This cuts it short, and may leave it half done."
        )
    verb = "dismiss the interrupted" if run.ended else "stop" if run.started else "withdraw"
    stops = [f"stop on {command.host}, if it still runs: {command.command}" for command in view.commands(run)]
    return Plan([f"{verb} {name}", *stops], apply, destroys=bool(warnings), warnings=warnings, result=row)


def _is_risky_to_cancel(call: Call, run: RunRecord) -> bool:
    names, handlers = run.actions, call.services.registry.handlers
    tools = [handlers[tool] for tool in {name.partition(".")[0] for name in names} if tool in handlers]
    return any(
        action.risky_to_cancel and action.full_name in names for tool in tools for action in tool.actions.values()
    )
