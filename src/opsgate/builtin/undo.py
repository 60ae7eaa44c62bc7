from dataclasses import replace
from datetime import UTC, datetime

from opsgate.builtin import gateway_tool
from opsgate.model.errors import Failed, NotFound
from opsgate.model.inputs import HostInput, Input, Paged, Word
from opsgate.model.results import HostResult, Result
from opsgate.pipeline.context import Context, together
from opsgate.state.undo import Step
from opsgate.tools.plans import Plan


class UndoRow(HostResult):
    id: str
    at: datetime
    action: str
    summary: str


class ListUndos(HostInput, Paged):
    pass


@gateway_tool.read("undo", "list")
async def list_undos(context: Context, params: ListUndos) -> list[UndoRow]:
    """The changes that can still be undone, newest first."""
    names = {host.name for host in context.hosts(params.host)} if params.host else None
    return [
        UndoRow(id=s.id, at=datetime.fromtimestamp(int(s.at), UTC), action=s.action, host=s.host, summary=s.summary)
        for s in context.gateway.state.undos.unused(context.caller.owner)
        if names is None or s.host in names
    ]


class ApplyUndo(Input):
    id: Word


@gateway_tool.change("undo", "apply")
async def apply_undo(context: Context, params: ApplyUndo) -> Plan | list[Plan]:
    """Take a change back, by the `undo` id that it returned. Each works once.

    If anything has changed since, this is a destroy, and its plan lists the later work that would go.
    """
    steps = context.gateway.state.undos.steps(params.id, context.caller.owner)
    if not steps:
        days = f"{context.limits.undo_days:g}"
        raise NotFound(f"There is no undo {params.id}.", f"undo.list shows them. Each is kept for {days} days.")
    if all(step.used for step in steps):
        raise NotFound(f"The undo {params.id} has been used, and each works once.", "undo.list shows those left.")
    plans = await together(_plan(context, step) for step in steps if not step.used)
    return plans if len(steps) > 1 else plans[0]


async def _plan(context: Context, step: Step) -> Plan:
    model = context.gateway.registry.undo_type(step.kind)
    if model is None:
        raise Failed(f"No loaded plugin can apply a {step.kind} undo.", "Install or enable the plugin that made it.")
    undo, machine = model.model_validate_json(step.state), context.machine(step.host)
    moved_on = await undo.fingerprint(machine) != step.after
    plan = await undo.plan(machine, step.after)

    async def apply() -> Result | None:
        result = await plan.apply() if plan.apply else None
        context.gateway.state.undos.mark_used(step)
        return result

    since = f"Things have changed since {step.action}" if step.after else f"{step.action} was cut short"
    warnings = [f"{since}, so undoing may lose later work."] if moved_on and plan.effects else []
    return replace(
        plan,
        apply=apply,
        host=step.host,
        destroys=plan.destroys or moved_on,
        warnings=[*warnings, *plan.warnings],
        locks=[*plan.locks, "undo"],
    )
