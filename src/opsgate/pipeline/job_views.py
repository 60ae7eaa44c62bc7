"""A job as a later call sees and stops it: from this gateway's memory, from the state, or from its hosts."""

import asyncio
import time
from dataclasses import replace

from opsgate.hosts.detached import Detached
from opsgate.model.errors import NotFound, OpsError, TimedOut, Unreachable
from opsgate.model.tasks import together
from opsgate.output.paging import Window
from opsgate.output.reply import Reply
from opsgate.pipeline import detaching
from opsgate.pipeline.call import Call
from opsgate.pipeline.jobs import SHOWN_OUTPUT, Job
from opsgate.pipeline.presenting import present
from opsgate.pipeline.recall import recalled, state_after, stored
from opsgate.state.runs import RunRecord

POLL_SECONDS = 0.05


def record_of(job: Job) -> RunRecord:
    """For a job that has no run: a read, or a change that is still being planned."""
    run = RunRecord(job.id, job.started, job.caller, job.action, "running", started=job.started)
    if job.task.done():
        run.state = "cancelled" if job.task.cancelled() else state_after(job.task.result())
        run.ended = job.ended or job.started
    return run


class JobView:
    def __init__(self, call: Call, name: str) -> None:
        self._call = call
        self._state = call.services.state
        self._name = name

    async def read(self, *, collect: bool = True, may_wait: bool = False) -> RunRecord:
        """With `collect`, it also looks at detached commands that no gateway follows any more."""
        job = self._job(self._name)
        if job and not job.is_recorded:
            return replace(record_of(job), output=await asyncio.to_thread(job.shown_output))
        run = await self._state.run(job.id if job else self._name, self._call.caller.owner)
        if run is None:
            days = f"{self._call.context.limits.audit_days:g}"
            hint = f"job.list shows them. A change is kept for {days} days, and a read until its gateway ends."
            raise NotFound(f"There is no job {self._name}.", hint)
        if collect and run.detached and (claim := await self._state.read(self._state.runs.claim, run.id)):
            with claim:
                await self._collect(run.id, int(may_wait))
            return await self.read(collect=False)
        return run

    def reply(self, run: RunRecord) -> Reply | None:
        """This gateway's own copy is whole: it also has any images."""
        job = self._job(run.id) or self._job(self._name)
        if job and job.task.done() and not job.task.cancelled() and run.ended:
            own = job.task.result()
            if not job.is_recorded or (own.media and not own.question):
                return own
        return recalled(run)

    def commands(self, run: RunRecord) -> list[Detached]:
        return [Detached(**command) for command in run.detached]

    async def mark_delivered(self, run: RunRecord) -> None:
        """A repeat of its call is a new one from now on."""
        state = self._state

        def write() -> None:
            state.runs.update(run.id, delivered=True)
            if run.state == "declined" and run.question:
                state.approvals.spend(run.question)

        if run.ended and not run.delivered and run.caller == self._call.caller.name:
            await state.write_soon(write)

    async def stop(self, run: RunRecord) -> RunRecord:
        """Returns it once it has ended."""
        state, job = self._state, self._job(self._name)
        if job and not job.is_recorded:
            await self._call.services.jobs.cancel(job)
        elif run.ended:
            await state.write(state.runs.update, run.id, settled=True)
        else:
            await state.write(state.runs.request_stop, run.id)
        planned = self.commands(run)
        while not run.ended or run.detached:
            # One that has started since the plan goes too, unless that would have needed a person's approval.
            commands = [command for command in self.commands(run) if command.seconds or command in planned]
            await together(command.stop(self._call.context.machine(command.host)) for command in commands)
            await state.write(self._withdraw, run.id)
            await asyncio.sleep(POLL_SECONDS * (10 if commands else 1))
            run = await self.read(may_wait=True)
        return run

    async def out_of_reach(self, run: RunRecord) -> str:
        """Why its detached commands cannot be stopped, if they cannot."""
        try:
            await together(command.look(self._call.context.machine(command.host)) for command in self.commands(run))
        except (Unreachable, NotFound, TimedOut) as error:
            return error.message
        return ""

    async def give_up(self, run: RunRecord) -> RunRecord:
        state = self._state
        await state.write(state.runs.update, run.id, stop_requests=run.stop_requests + 2)
        while not (claim := await state.read(state.runs.claim, run.id)):
            await asyncio.sleep(POLL_SECONDS)
        with claim:
            await state.write(state.runs.end, run.id, "interrupted")
            await state.write(state.runs.update, run.id, detached=[], settled=True)
        return await self.read()

    def _withdraw(self, id_: str) -> None:
        if claim := self._state.runs.claim(id_):
            with claim:
                if (run := self._state.runs.get(id_)) and not run.started:
                    self._state.approvals.spend(run.question or "")
                    self._state.runs.end(id_, "cancelled")

    def _job(self, name: str) -> Job | None:
        job = self._call.services.jobs.detached.get(name)
        return job if job and self._call.caller.owner in (None, job.caller) else None

    async def _collect(self, id_: str, wait_seconds: int) -> None:
        call, state = self._call, self._state
        run = await state.read(state.runs.get, id_)  # another call may just have collected it
        if not (run and (commands := self.commands(run))):
            return
        try:
            sightings = await together(c.look(call.context.machine(c.host), wait_seconds) for c in commands)
        except OpsError as error:
            call.context.note(f"It may have ended, but its host could not be asked. {error.message}")
            await asyncio.sleep(wait_seconds)
            return
        output = (await call.context.mask_file(detaching.output_of(sightings)))[-SHOWN_OUTPUT:]
        if any(seen.state == "running" for seen in sightings):
            await state.write(state.runs.update, id_, output=output)
            return
        window, without_notes = Window(call.context.limits.page_bytes, True), Call(call.services, call.caller)
        reply = await present(detaching.reply_for(commands, sightings), without_notes, window)
        ended = max(time.time() - min(seen.quiet_seconds for seen in sightings), run.started or 0)

        def write() -> None:
            if run.ended:  # as a step of a run that was interrupted
                ending = reply.error.message if reply.error else "The command exited with code 0."
                state.runs.update(id_, output=f"{output}[{ending}]\n", detached=[])
            else:
                state.runs.end(id_, state_after(reply), answer=stored(reply), ended=ended, output=output, detached=[])
                state.audit.conclude(run.audit, reply.error.kind if reply.error else "ok")

        await state.write(state.database.atomically, write)
        await detaching.remove(call.context, commands)
