"""The second half of the pipeline, for changes: plan → policy → dry run? → approval → save undo → apply."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from opsgate.model.errors import OpsError
from opsgate.model.results import Outcome, Page, Problem, Result
from opsgate.output.reply import Reply
from opsgate.pipeline.applying import Applier, outcome_of
from opsgate.pipeline.approval import require_approval
from opsgate.pipeline.call import Call
from opsgate.pipeline.dispatch import dispatch
from opsgate.pipeline.questions import Wording, effect_of
from opsgate.safety.policy import Verdict, strictest
from opsgate.state.locks import hold
from opsgate.tools.handler import BaseHandler, Request
from opsgate.tools.plans import Plan


@dataclass
class Proposal:
    """All the plans of one call."""

    plans: list[Plan]
    errors: dict[str, OpsError]
    """Hosts for which no plan could be made."""
    plural: bool
    made_ns: int

    @property
    def pending(self) -> list[Plan]:
        return [plan for plan in self.plans if plan.effects]

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(plan.host for plan in self.plans if plan.host))

    @property
    def locks(self) -> set[str]:
        return {f"{name} on {plan.host}" for plan in self.pending for name in plan.locks}


class ChangeStages:
    def __init__(self, handler: BaseHandler[Any], request: Request, call: Call) -> None:
        self.handler = handler
        self.request = request
        self.call = call

    async def run(self) -> Reply:
        state = self.call.services.state
        proposal = await self._propose()
        while await self._may_apply(proposal, spend=False):
            held = proposal.locks
            async with hold(await state.read(state.lock_folder), held, proposal.made_ns, self._report_wait) as stale:
                if stale:
                    proposal = await self._propose()
                if proposal.locks <= held and await self._may_apply(proposal, spend=True):
                    applier = Applier(self.call)
                    return self._reply(proposal, await applier.apply(proposal.plans), applier.undo)
                proposal.made_ns = 0  # the locks now bear our own release time, so the next round plans again
        return self._reply(proposal, [self._preview(plan) for plan in proposal.plans], None)

    async def _propose(self) -> Proposal:
        made_ns = time.time_ns()
        answers, plural = await dispatch(self.handler, self.request, self.call)
        plans = []
        for host, answer in answers.by_host.items():
            plural |= isinstance(answer, list)
            for plan in answer if isinstance(answer, list) else [answer]:
                if not isinstance(plan, Plan):
                    raise TypeError(f"{self.request.action.full_name} returned a {type(plan).__name__}, not a Plan")
                plan.host = plan.host or host
                plan.destroys |= self.request.action.effect == "destroy"
                plans.append(plan)
        return Proposal(plans, answers.errors, plural, made_ns)

    async def _may_apply(self, proposal: Proposal, *, spend: bool) -> bool:
        """False for a dry run, or if there is nothing to do. Raises if it is denied, or must wait for a person."""
        self.call.entry.effect = "destroy" if any(plan.destroys for plan in proposal.plans) else "write"
        self.call.entry.hosts = proposal.hosts
        verdict = self._check_policy(proposal)
        if self.request.dry_run or not proposal.pending:
            return False
        if verdict == "ask":
            basis = [
                (plan.host, plan.destroys, plan.command, plan.side_command, plan.basis or (plan.effects, plan.diff))
                for plan in proposal.pending
            ]
            preview = self._shape(proposal, [self._preview(plan) for plan in proposal.plans])
            describe = partial(Wording.plans, plans=proposal.pending, errors=proposal.errors)
            await require_approval(self.request, self.call, basis, describe, preview, spend=spend)
        return True

    def _check_policy(self, proposal: Proposal) -> Verdict:
        """Allow or ask. Raises if any plan is denied."""
        context, guard = self.call.context, self.call.guard
        # A plan that spans hosts, such as a copy, is also judged on the others where it used a path.
        others = []
        if self.request.scope != "find":
            planned = set(proposal.hosts)
            others = [machine for name, machine in context.machines.items() if machine.paths and name not in planned]
        verdicts = []
        for plan in proposal.plans:
            own = context.machine(plan.host) if plan.host else None
            for machine in (own, *others):
                verdicts.append(guard.verdict(effect_of(plan), machine, plan.command))
                verdicts.append(guard.verdict_on_kin(effect_of(plan), machine, plan.acts_as))
                if plan.side_command:
                    verdicts.append(guard.verdict("destroy", machine, plan.side_command, side=True))
                if "deny" in verdicts:
                    raise guard.denial(machine.host if machine else None, effect_of(plan))
        return strictest(verdicts)

    def _preview(self, plan: Plan) -> Outcome:
        if not plan.effects:
            return outcome_of(plan, "unchanged", plan.result)
        return outcome_of(plan, "planned", plan.result).model_copy(
            update={"effect": effect_of(plan), "diff": plan.diff}
        )

    def _shape(self, proposal: Proposal, outcomes: list[Outcome]) -> Result:
        if not proposal.plural:
            return outcomes[0]
        return Page(items=outcomes, errors=[error.problem(host) for host, error in proposal.errors.items()])

    def _reply(self, proposal: Proposal, outcomes: list[Outcome], undo: str | None) -> Reply:
        states = {outcome.outcome for outcome in outcomes}
        self.call.entry.outcome = "ok" if "done" in states else "planned" if "planned" in states else "unchanged"
        failed = [(outcome.host, outcome.error.kind) for outcome in outcomes if outcome.error]
        failed += [(host, error.kind) for host, error in proposal.errors.items()]
        if not failed:
            return Reply(self._shape(proposal, outcomes), undo=undo)
        if not proposal.plural:
            return Reply(outcomes[0].result, outcomes[0].error, undo=undo)
        kinds = {kind for _, kind in failed}
        error = Problem(
            kind="outcome_unknown" if "outcome_unknown" in kinds else kinds.pop() if len(kinds) == 1 else "failed",
            message=f"It failed on {', '.join(dict.fromkeys(host for host, _ in failed))}.",
            hint="Each host's result follows. What is marked done has been done.",
        )
        return Reply(self._shape(proposal, outcomes), error, undo=undo)

    async def _report_wait(self, lock: str) -> None:
        await self.call.context.progress(f"Waiting for another change to {lock}")
