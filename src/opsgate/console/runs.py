"""What ran and what runs, and cancelling or undoing it."""

import time

from starlette.exceptions import HTTPException
from starlette.responses import Response

from opsgate.background.adopting import applier_of
from opsgate.background.own_calls import ASKING_CONSOLE, call_gateway
from opsgate.background.scheduler import next_turn
from opsgate.console.endings import endings_of
from opsgate.console.visits import Form, Visit, go_to, page
from opsgate.model.errors import Failed, InvalidInput, NotFound
from opsgate.pipeline.recall import recalled
from opsgate.safety.policy import CONSOLE

PER_PAGE = 20
CANCEL_SECONDS = 2
"""A change may take long to go back, and the page shows that meanwhile."""


async def show_runs(visit: Visit) -> Response:
    state, before = visit.state, visit.request.query_params.get("before")
    runs = await state.read(state.runs.before, before, PER_PAGE + 1)
    schedules = [] if before else visit.services.config.file.schedules
    turns = [(schedule, await state.read(next_turn, state, schedule)) for schedule in schedules]
    return await visit.page(
        "runs.html", runs=runs[:PER_PAGE], has_more=len(runs) > PER_PAGE, before=before, turns=turns
    )


async def show_run(visit: Visit) -> Response:
    return await run_page(visit, visit.id)


async def run_page(visit: Visit, name: str) -> Response:
    state = visit.state
    if (run := await state.read(state.runs.get, name)) is None:
        raise HTTPException(404, "There is no such run. One is kept for `limits.audit_days`.")
    asked = await state.read(state.questions.get, run.question) if run.question else None
    is_approved = bool(asked and run.answered and not run.started and not run.ended)
    return await visit.page(
        "run.html",
        at=f"runs/{run.id}",
        run=run,
        asked=asked,
        applier=await state.read(applier_of, asked, state, visit.services.config) if asked and is_approved else None,
        seconds=(run.ended or time.time()) - (run.started or run.at),
        reply=recalled(run),
        endings=endings_of(run),
        undo_uses=await state.read(state.undos.uses, run.undo) if run.undo else [],
    )


async def act_on_run(visit: Visit, form: Form) -> Response:
    services, state = visit.services, visit.state
    if (run := await state.read(state.runs.get, visit.id)) is None:
        raise NotFound("There is no such run.")
    if form.get("do") == "undo" and run.undo and run.ended:
        reply = await call_gateway(services, ASKING_CONSOLE, {"action": "undo", "subaction": "apply", "id": run.undo})
        if not (reply.question or reply.job):
            raise Failed("There is nothing left to undo: things are already as they were.")
    elif form.get("do") == "cancel":
        arguments = {"action": "job", "subaction": "cancel", "id": run.id}
        reply = await call_gateway(services, CONSOLE, arguments, seconds=CANCEL_SECONDS)
    else:
        raise InvalidInput("That cannot be done to this run as it is now.")
    if reply.question:
        return go_to(f"plans/{reply.question.id}")
    return go_to(f"runs/{reply.job if reply.error else run.id}")


ROUTES = [page("/runs", show_runs), page("/runs/{id}", show_run, act_on_run)]
