"""A run's reply, in the form in which it is stored and as a later call gives it again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from opsgate.model.errors import OutcomeUnknown
from opsgate.model.results import Problem, Recalled, to_json
from opsgate.output.paging import dumps
from opsgate.output.rendering import as_text
from opsgate.output.reply import Reply
from opsgate.state.runs import RunRecord, RunState

PartEnd = Literal["done", "failed", "went_back"]


@dataclass(frozen=True)
class Part:
    """How one of a run's plans ended."""

    host: str
    subject: str
    end: PartEnd
    error: str = ""


def stored(reply: Reply, parts: Sequence[Part] = ()) -> str:
    """Both must have been masked. The parts that failed are kept too, since a long reply is cut."""
    result = reply.result and {"values": to_json(reply.result), "shown": as_text(reply.result)}
    own = {"result": result, "error": to_json(reply.error), "notes": reply.notes, "undo": reply.undo}
    return dumps(own | {"failures": [asdict(part) for part in parts if part.end != "done"]})


def failures(run: RunRecord) -> list[Part]:
    return [Part(**part) for part in json.loads(run.answer or "{}").get("failures", ())]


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
