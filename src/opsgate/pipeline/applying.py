"""Applying approved plans, each with its undo saved first."""

import asyncio
import logging
import time
from typing import Literal

from opsgate.hosts.machine import Machine
from opsgate.model.errors import ConnectionLost, OutcomeUnknown, as_ops_error
from opsgate.model.results import HostResult, Outcome, Result
from opsgate.model.tasks import together
from opsgate.pipeline.call import Call
from opsgate.state.database import new_id
from opsgate.state.undo import UndoStep
from opsgate.tools.plans import Plan, Undo

log = logging.getLogger("opsgate")
comparison_log = logging.getLogger("opsgate.compare")


def outcome_of(plan: Plan, state: Literal["planned", "done", "unchanged"], result: Result | None) -> Outcome:
    if isinstance(result, HostResult) and not result.host:
        result.host = plan.host
    return Outcome(
        host=plan.host, outcome=state, effects=list(plan.effects), warnings=list(plan.warnings), result=result
    )


class Applier:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._state = call.services.state
        self._id = new_id("u")
        self._saved: set[int] = set()

    @property
    def undo(self) -> str | None:
        return self._id if self._saved else None

    async def apply(self, plans: list[Plan]) -> list[Outcome]:
        """Hosts go side by side, and one host's plans in turn."""
        await self._state.write(self._state.audit.save, self._call.entry)  # no change starts without its row
        self._call.job.applying = True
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
            warnings: list[str] = []
            outcome = outcome_of(plan, "done", await self._apply(number, plan, warnings))
        except Exception as raised:
            error = as_ops_error(raised)
            if isinstance(error.result, HostResult) and not error.result.host:
                error.result.host = plan.host
            return Outcome(host=plan.host, outcome="failed", result=error.result, error=error.problem())
        differences = await _differences(plan)
        for difference in differences:
            comparison_log.warning("%s", self._call.masker.text(difference))
        outcome.warnings += [*warnings, *differences]
        return outcome

    async def _apply(self, number: int, plan: Plan, warnings: list[str]) -> Result | None:
        if plan.undo is None:
            return await _apply_once(plan)
        machine = self._call.context.machine(plan.host or "local")
        undo = plan.undo if isinstance(plan.undo, Undo) else await plan.undo()
        before = await undo.fingerprint(machine)
        step = self._undo_step(number, plan, undo, machine)
        await self._save(step)
        try:
            result = await _apply_once(plan)
        except OutcomeUnknown:
            raise  # it may still be running, so no fingerprint taken now would be its last
        except BaseException:
            if await self._record_end(step, undo, machine) == before:
                await self._forget(step)
            raise
        if await self._record_end(step, undo, machine) is None:
            warnings.append(
                "The change was made, but how it left things could not be recorded. Its undo will ask first."
            )
        return result

    def _undo_step(self, number: int, plan: Plan, undo: Undo, machine: Machine) -> UndoStep:
        call = self._call
        if call.services.registry.undo_type(undo.kind) is not type(undo):
            raise TypeError(f"{type(undo).__name__} is not registered with @tool.undo")
        more = f" (and {len(plan.effects) - 1} more)" if len(plan.effects) > 1 else ""
        return UndoStep(
            id=self._id,
            step=number,
            at=time.time(),
            caller=call.caller.name,
            action=call.entry.action,
            host=machine.name,
            summary=call.masker.text(plan.effects[0])[:200] + more,
            kind=undo.kind,
            state=undo.model_dump_json(),
        )

    async def _save(self, step: UndoStep) -> None:
        state, entry = self._state, self._call.entry
        try:
            await state.write(state.undos.save, step)
            self._saved.add(step.step)
            entry.undo = self._id
            await state.write(state.audit.save, entry)
        except asyncio.CancelledError:
            await self._forget(step)  # nothing has been applied
            raise

    async def _forget(self, step: UndoStep) -> None:
        await self._state.write(self._state.undos.forget, step)
        self._saved.discard(step.step)
        self._call.entry.undo = self.undo

    async def _record_end(self, step: UndoStep, undo: Undo, machine: Machine) -> str | None:
        """Record how the change left things. If that fails the undo still works, but always asks first."""
        try:
            step.state = undo.model_dump_json()
            try:
                step.after = await undo.fingerprint(machine)
            finally:
                await self._state.write(self._state.undos.save, step)
        except Exception as error:
            log.warning("no fingerprint for undo %s: %s", step.id, as_ops_error(error).message)
        return step.after


async def _differences(plan: Plan) -> list[str]:
    try:
        found = await plan.compare() if plan.compare else []
    except Exception as error:
        return [f"The change was made, but could not be compared with its plan: {as_ops_error(error).message}"]
    return [f"Not as planned: {difference}" for difference in found]


async def _apply_once(plan: Plan) -> Result | None:
    try:
        return (await plan.apply() if plan.apply else None) or plan.result
    except ConnectionLost as error:
        raise OutcomeUnknown(
            f"{error.message} The change may or may not have happened, and was not tried again.",
            "Look at the state of things before repeating the call.",
        ) from error
