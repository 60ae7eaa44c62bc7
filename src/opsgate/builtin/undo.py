from dataclasses import replace
from datetime import UTC, datetime

from opsgate.builtin import gateway_tool
from opsgate.model.errors import Failed, NotFound
from opsgate.model.inputs import HostInput, Input, Paged, Word
from opsgate.model.results import HostResult, Result
from opsgate.model.tasks import together
from opsgate.pipeline.call import Call
from opsgate.state.undo import UndoStep
from opsgate.tools.plans import Plan


class UndoRow(HostResult):
    id: str
    at: datetime
    action: str
    summary: str


class ListUndosInput(HostInput, Paged):
    pass


@gateway_tool.read("undo", "list")
async def list_undos(call: Call, params: ListUndosInput) -> list[UndoRow]:
    """The changes that can still be undone, newest first."""
    state = call.services.state
    names = {host.name for host in call.context.hosts(params.host)} if params.host else None
    return [
        UndoRow(id=s.id, at=datetime.fromtimestamp(int(s.at), UTC), action=s.action, host=s.host, summary=s.summary)
        for s in await state.read(state.undos.unused, call.caller.owner)
        if names is None or s.host in names
    ]


class ApplyUndoInput(Input):
    id: Word


@gateway_tool.change("undo", "apply")
async def apply_undo(call: Call, params: ApplyUndoInput) -> Plan | list[Plan]:
    """Take a change back, by the `undo` id that it returned. Each works once.

    Later work is kept. Where it overlaps the change, this is a destroy, and its plan lists what would go.
    """
    state = call.services.state
    steps = await state.read(state.undos.steps, params.id, call.caller.owner)
    if not steps:
        days = f"{call.context.limits.undo_days:g}"
        raise NotFound(f"There is no undo {params.id}.", f"undo.list shows them. Each is kept for {days} days.")
    if all(step.used for step in steps):
        raise NotFound(f"The undo {params.id} has been used, and each works once.", "undo.list shows those left.")
    call.guard.undoing = steps[0].action
    plans = await together(_plan(call, step) for step in steps if not step.used)
    return plans if len(steps) > 1 else plans[0]


async def _plan(call: Call, step: UndoStep) -> Plan:
    state = call.services.state
    model = call.services.registry.undo_type(step.kind)
    if model is None:
        raise Failed(f"No loaded plugin can apply a {step.kind} undo.", "Install or enable the plugin that made it.")
    undo, machine = model.model_validate_json(step.state), call.context.machine(step.host)
    now = await undo.fingerprint(machine)
    plan = await undo.plan(machine, step.after)
    may_lose_work = step.after is None or (now != step.after and not plan.keeps_later_work)

    async def apply() -> Result | None:
        result = await plan.apply() if plan.apply else None
        await state.write(state.undos.mark_used, step)
        return result

    since = f"Things have changed since {step.action}" if step.after else f"{step.action} was cut short"
    warnings = [f"{since}, so undoing may lose later work."] if may_lose_work and plan.effects else []
    return replace(
        plan,
        apply=apply,
        host=step.host,
        destroys=plan.destroys or may_lose_work,
        warnings=[*warnings, *plan.warnings],
        locks=[*plan.locks, "undo"],
    )
