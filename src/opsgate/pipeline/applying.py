"""Applying approved plans, each with its undo saved first."""

import logging
import time
from typing import Literal

from opsgate.hosts.machine import Machine
from opsgate.model.errors import ConnectionLost, OpsError, OutcomeUnknown, as_ops_error
from opsgate.model.results import HostResult, Outcome, Result
from opsgate.pipeline.context import Context, together
from opsgate.state.database import new_id
from opsgate.state.undo import Step
from opsgate.tools.plans import Plan, Undo

log = logging.getLogger("opsgate")


def outcome_of(plan: Plan, state: Literal["planned", "done", "unchanged"], result: Result | None) -> Outcome:
    if isinstance(result, HostResult) and not result.host:
        result.host = plan.host
    return Outcome(
        host=plan.host, outcome=state, effects=list(plan.effects), warnings=list(plan.warnings), result=result
    )


class Applier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.gateway.state.undos
        self._id = new_id("u")
        self._saved: set[int] = set()

    @property
    def undo(self) -> str | None:
        return self._id if self._saved else None

    async def apply(self, plans: list[Plan]) -> list[Outcome]:
        """Hosts go side by side, and one host's plans in turn."""
        self._context.gateway.state.audit.save(self._context.entry)  # no change starts without its row
        self._context.job.applying = True
        outcomes: dict[int, Outcome] = {}

        async def on(host: str) -> None:
            for number, plan in enumerate(plans):
                if plan.host == host:
                    outcomes[number] = await self._outcome(number, plan)

        await together(on(host) for host in dict.fromkeys(plan.host for plan in plans))
        return [outcomes[number] for number in range(len(plans))]

    async def _outcome(self, number: int, plan: Plan) -> Outcome:
        if not plan.effects:
            return outcome_of(plan, "unchanged", plan.result)
        try:
            return outcome_of(plan, "done", await self._apply(number, plan))
        except Exception as raised:
            error = as_ops_error(raised)
            if isinstance(error.result, HostResult) and not error.result.host:
                error.result.host = plan.host
            return Outcome(host=plan.host, outcome="failed", result=error.result, error=error.problem())

    async def _apply(self, number: int, plan: Plan) -> Result | None:
        if plan.undo is None:
            return await _once(plan)
        machine = self._context.machine(plan.host or "local")
        undo = plan.undo if isinstance(plan.undo, Undo) else await plan.undo()
        before = await undo.fingerprint(machine)
        step = self._save(number, plan, undo, machine)
        try:
            result = await _once(plan)
        except OutcomeUnknown:
            raise  # it may still be running, so no fingerprint taken now would be its last
        except BaseException:
            if await self._seal(step, undo, machine) == before:
                self._store.forget(step)
                self._saved.discard(number)
                self._context.entry.undo = self.undo
            raise
        await self._seal(step, undo, machine)
        return result

    def _save(self, number: int, plan: Plan, undo: Undo, machine: Machine) -> Step:
        context = self._context
        if context.gateway.registry.undo_type(undo.kind) is not type(undo):
            raise TypeError(f"{type(undo).__name__} is not registered with @tool.undo")
        more = f" (and {len(plan.effects) - 1} more)" if len(plan.effects) > 1 else ""
        step = Step(
            id=self._id,
            step=number,
            at=time.time(),
            caller=context.caller.name,
            action=context.entry.action,
            host=machine.name,
            summary=context.gateway.masker.text(plan.effects[0])[:200] + more,
            kind=undo.kind,
            state=undo.model_dump_json(),
        )
        self._store.save(step)
        self._saved.add(number)
        context.entry.undo = self._id
        context.gateway.state.audit.save(context.entry)
        return step

    async def _seal(self, step: Step, undo: Undo, machine: Machine) -> str | None:
        """Record how the change left things. If that fails the undo still works, but always asks first."""
        try:
            step.state = undo.model_dump_json()
            try:
                step.after = await undo.fingerprint(machine)
            finally:
                self._store.save(step)
        except OpsError as error:
            log.warning("no fingerprint for undo %s: %s", step.id, error.message)
        return step.after


async def _once(plan: Plan) -> Result | None:
    try:
        return (await plan.apply() if plan.apply else None) or plan.result
    except ConnectionLost as error:
        raise OutcomeUnknown(
            f"{error.message} The change may or may not have happened, and was not tried again.",
            "Look at the state of things before repeating the call.",
        ) from error
