"""Several calls as one run: one question, a stop at the first failure, and one undo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from opsgate.model.errors import Denied, OpsError
from opsgate.model.results import Effect, Problem, Result, to_json
from opsgate.model.tasks import together
from opsgate.output.reply import Reply
from opsgate.output.sheets import Sheet
from opsgate.pipeline.approval import Matter, masked_effects, require_approval
from opsgate.pipeline.call import Call
from opsgate.pipeline.proposal import Files, Procedure
from opsgate.pipeline.questions import Wording
from opsgate.pipeline.runs import declined
from opsgate.pipeline.stages import Stages
from opsgate.pipeline.steps import Step, StepAnswer, StepCall
from opsgate.pipeline.taking_back import Taken, take_back
from opsgate.pipeline.turns import Forward
from opsgate.tools.handler import Request


class RunReport(Result):
    title: str
    outcome: Literal["planned", "done", "unchanged", "failed"]
    effect: Effect
    steps: list[StepAnswer]

    def text(self) -> str:
        heading = f"{self.title or 'run'}: {self.outcome}" + (f" ({self.effect})" if self.outcome == "planned" else "")
        return "\n".join([heading, *(step.text() for step in self.steps)])


@dataclass
class Sequence(Procedure):
    call: Call
    calls: list[StepCall]
    title: str = ""
    undo_on_failure: bool = False

    async def perform(self, request: Request) -> Reply:
        call, entry = self.call, self.call.entry
        call.run.title, call.run.has_steps = call.masker.text(self.title), True
        steps = await self._prepare()
        changes = [step.preview for step in steps if step.preview.changes]
        effect: Effect = "destroy" if any(change.highest_effect == "destroy" for change in changes) else "write"
        entry.effect, entry.hosts = effect, list(dict.fromkeys(host for change in changes for host in change.hosts))
        own_verdict = call.guard.verdict_by_name(effect)
        if own_verdict == "deny":
            raise call.guard.denial(effect=effect)
        asks = own_verdict == "ask" or any(step.preview.verdict == "ask" for step in steps)
        report = RunReport(title=self.title, outcome="planned", effect=effect, steps=[])
        if request.dry_run or asks:
            report.steps = [await step.planned() for step in steps]
        if request.dry_run:
            entry.outcome = "planned"
            return Reply(report)

        async def describe(_: Wording) -> Sheet:
            ending = "the earlier ones are taken back" if self.undo_on_failure else "the earlier ones stay done"
            parts = [await step.describe(len(steps)) for step in steps]
            return Sheet(notes=[f"If a step fails, the run stops, and {ending}."], steps=parts)

        effects = [f"{step.number}. {step.action}" for step in steps]
        if asks:
            matter = Matter([step.preview.basis for step in steps], describe, plan=report, effects=effects)
            await require_approval(request, call, matter, spend=True)
        await call.run.begin(entry, masked_effects(effects, call))
        call.has_begun = True
        return await self._go(steps, report, is_approved=asks)

    async def _prepare(self) -> list[Step]:
        steps = []
        for number, (tool, arguments) in enumerate(self.calls, 1):
            with _as_step(number):
                given = arguments | {"response_format": "json" if self.call.as_json else "markdown"}
                steps.append(await Step.validated(self.call, number, (tool, given)))

        async def rehearse(step: Step) -> None:
            with _as_step(step.number):
                await step.rehearse()

        # The core's own steps go first, so that the others know which secrets are to come.
        await together(rehearse(step) for step in steps if step.action.startswith("gateway."))
        await together(rehearse(step) for step in steps if not step.action.startswith("gateway."))
        for step in steps:
            with _as_step(step.number):
                step.follow(steps[: step.number - 1])
        return steps

    async def _go(self, steps: list[Step], report: RunReport, *, is_approved: bool) -> Reply:
        call = self.call
        seen: Files = {file: digest for step in steps for file, digest in step.preview.rests_on.items()}
        report.steps = [step.answer("skipped") for step in steps]
        taken: list[Taken] = []
        for step in steps:
            taken.append(await self._take(step, taken, seen, is_approved))
            reply = taken[-1].reply
            report.steps[step.number - 1] = step.answer(taken[-1].outcome, reply)
            call.media += reply.media
            call.entry.undo = call.entry.undo or (reply.undo and call.run.undo)
            if reply.error:
                report.outcome = "failed"
                return await self._fail(taken, report, reply.error, is_approved)
        report.outcome = "done" if any(each.began for each in taken) else "unchanged"
        call.entry.outcome = "ok" if report.outcome == "done" else "unchanged"
        return Reply(report, undo=call.entry.undo, notes=_lasting(taken) if call.entry.undo else [])

    async def _take(self, step: Step, earlier: list[Taken], seen: Files, is_approved: bool) -> Taken:
        call, of = self.call, len(self.calls)
        lead = f"Step {step.number} of {of} of a run that has begun needs an answer of its own."
        turn = Forward(step.number, lead, is_approved, step.preview, seen)
        taken = Taken(step, turn, earlier)
        if taken.is_repeated_by_undo:
            repeated = [each.step for each in (*earlier, taken) if each.is_repeated_by_undo]
            await call.run.update(follow_ups=[{"tool": s.tool, "arguments": to_json(s.arguments)} for s in repeated])
        await call.run.heed_stop_requests()
        if not call.job.stopping:
            await call.context.progress(f"Step {step.number} of {of}: {step.action}")
        was_asked = False
        while True:
            own = call.step(turn)
            taken.reply = await Stages(own, step.tool, step.arguments).run()
            taken.began = own.has_begun
            if taken.reply.question is None:
                break
            was_asked = True
            if refusal := await self._ask(taken.reply):
                taken.reply = Reply(error=refusal.problem())
                break
        if taken.began and turn.proposal and (was_asked or turn.was_shown(turn.proposal)):
            seen |= turn.proposal.writes
        return taken

    async def _ask(self, reply: Reply) -> OpsError | None:
        """None for a yes."""
        call, question = self.call, reply.question.id if reply.question else ""
        call.job.reply_early(replace(reply, job=call.job.id))
        try:
            answer = await call.run.answer_to(question)
        except OpsError as error:
            return error
        if answer == "refused":
            return await declined(call.services.state, "this step", question, is_step=True)
        return None if answer else Denied("Nobody answered the question about this step.", "Call it again by itself.")

    async def _fail(self, taken: list[Taken], report: RunReport, cause: Problem, is_approved: bool) -> Reply:
        call, failed = self.call, taken[-1].step
        was_stopped = call.job.stopping
        said = [f"Step {failed.number} of {len(self.calls)} ({failed.action}) failed: {cause.message}"]
        notes = []
        # While a step may still be running, nothing can safely be taken from under it.
        if self.undo_on_failure and cause.kind != "outcome_unknown" and not call.run.detached:
            call.job.go_back()
            failures = [part for part in call.run.parts if part.end != "done"]
            notes = await take_back(call, taken, is_approved)
            call.run.parts = failures
            for each in taken[:-1]:
                if each.is_undone:
                    report.steps[each.step.number - 1] = each.step.answer("undone")
        standing = [each for each in taken[:-1] if each.began and not each.is_undone]
        if not any(each.reply.undo and not each.is_undone for each in taken):
            call.entry.undo = None
        if undone := [str(each.step.number) for each in taken if each.is_undone]:
            said.append(f"Taken back: step {', '.join(reversed(undone))}.")
        if standing:
            said.append(f"Still in effect: step {', '.join(str(each.step.number) for each in standing)}.")
        call.run.is_half_done = was_stopped and bool(standing)
        way_back = "gateway undo.apply takes back what can be." if call.entry.undo else ""
        hint = f"The steps' answers follow. {way_back}".rstrip()
        problem = Problem(kind=cause.kind, message=" ".join(said), hint=hint)
        return Reply(report, problem, notes=notes, undo=call.entry.undo)


def _lasting(taken: list[Taken]) -> list[str]:
    numbers = [str(e.step.number) for e in taken if e.began and not (e.reply.undo or e.is_repeated_by_undo)]
    return [f"The undo does not cover step {', '.join(numbers)}."] if numbers else []


@contextmanager
def _as_step(number: int) -> Iterator[None]:
    try:
        yield
    except OpsError as error:
        error.message = f"Step {number}: {error.message.removesuffix('.')}. No step was started."
        raise
