"""A call's row in the audit trail."""

import asyncio
import time
from dataclasses import replace

from opsgate.model.errors import OpsError, log
from opsgate.model.results import to_json
from opsgate.output.masking import Masker
from opsgate.output.paging import dumps
from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call
from opsgate.tools.handler import Request

AUDITED_BYTES = 2000


def audited_arguments(request: Request, masker: Masker) -> str:
    """File contents are left out: a secret in one need not look like a secret."""
    given = request.given()
    for name, parameter in request.action.parameters.items():
        if parameter.is_content and name in given:
            given[name] = f"[{len(str(given[name]))} characters]"
    masked = masker.value(given)
    if isinstance(command := given.get("command"), str):
        masked["command"] = masker.command(command)
    dry_run = {"dry_run": True} if request.dry_run else {}
    text = dumps(to_json(masked) | dry_run)
    return text if len(text) <= AUDITED_BYTES else dumps({"cut": text[:AUDITED_BYTES]} | dry_run)


async def audit(call: Call, reply: Reply | None, *, tool_is_known: bool) -> str | None:
    """Finish the row of a call that has ended, and its run. Nothing here fails the call, but it may return a note."""
    entry, services, state = call.entry, call.services, call.services.state
    end_run = call.run.ending(reply, entry) if call.run.is_open and not call.is_step else None
    entry.seconds = time.time() - entry.at
    entry.action = services.masker.text(entry.action).encode(errors="replace").decode()
    entry.message = entry.message.encode(errors="replace").decode()
    entry.hosts = entry.hosts or list(call.context.machines)
    for observe in services.observers:
        observe(entry if tool_is_known else replace(entry, action="unknown"))

    def save() -> None:
        state.audit.save(entry)
        if end_run:
            end_run()

    def write() -> None:
        try:
            state.database.atomically(save)
        finally:
            if not call.is_step:
                call.run.release()

    is_unheard = bool(end_run) and _is_unheard(call, reply)
    try:
        await state.write_soon(write)
        if is_unheard:
            services.notices.run_ended(call.job.id, call.run.parts)
    except OpsError as error:
        log.warning("call not audited: %s", error.message)
        if end_run and call.has_begun:
            return f"It ended as said, but that was not recorded, so it may be listed as interrupted. {error.message}"
    except asyncio.CancelledError:
        pass  # the call has already ended as its row says, and the row is still written
    return None


def _is_unheard(call: Call, reply: Reply | None) -> bool:
    """Whether its run has come to an end that nobody waits for. A request that is cancelled had someone at it."""
    job, outcome = call.job, call.entry.outcome
    if job.is_awaited or job.only_watches or not job.is_recorded or (reply and reply.question):
        return False
    was_attended = job.can_ask and job.id not in call.services.jobs.detached
    return outcome != "unchanged" and not (outcome == "cancelled" and was_attended)
