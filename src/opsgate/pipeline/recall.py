"""A run's reply, in the form in which it is stored and as a later call gives it again."""

import json

from opsgate.model.errors import OutcomeUnknown
from opsgate.model.results import Problem, Recalled, to_json
from opsgate.output.paging import dumps
from opsgate.output.rendering import as_text
from opsgate.output.reply import Reply
from opsgate.state.runs import RunRecord, RunState


def stored(reply: Reply) -> str:
    """The reply must have been masked."""
    result = reply.result and {"values": to_json(reply.result), "shown": as_text(reply.result)}
    return dumps({"result": result, "error": to_json(reply.error), "notes": reply.notes, "undo": reply.undo})


def recalled(run: RunRecord) -> Reply | None:
    """None if it has no result, as when it never started."""
    if run.answer:
        parts = json.loads(run.answer)
        result, error = parts["result"] and Recalled(**parts["result"]), parts["error"] and Problem(**parts["error"])
        return Reply(result, error, parts["notes"], parts["undo"])
    if run.state != "interrupted":
        return None
    message = f"{run.action} was interrupted before it ended, and may be half done."
    if run.detached:
        hint = "Wait for it with job.get. job.cancel would stop it."
        return Reply(error=OutcomeUnknown(f"{message} Its detached command still runs.", hint).problem(), undo=run.undo)
    ways = f"{'Undo it, repeat' if run.undo else 'Repeat'} its call, or dismiss it with gateway job.cancel id={run.id}"
    return Reply(error=OutcomeUnknown(message, f"Look at the state of things. {ways}.").problem(), undo=run.undo)


def state_after(reply: Reply) -> RunState:
    states: dict[str, RunState] = {"cancelled": "cancelled", "outcome_unknown": "interrupted"}
    return states.get(reply.error.kind, "failed") if reply.error else "done"
