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

    is_unawaited = bool(end_run and reply and not reply.question) and not (call.job.is_awaited or call.job.only_watches)
    try:
        await state.write_soon(write)
        if is_unawaited and call.job.is_recorded and entry.outcome != "unchanged":
            services.notices.run_ended(call.job.id, call.run.parts)
    except OpsError as error:
        log.warning("call not audited: %s", error.message)
        if end_run and call.has_begun:
            return f"It ended as said, but that was not recorded, so it may be listed as interrupted. {error.message}"
    except asyncio.CancelledError:
        pass  # the call has already ended as its row says, and the row is still written
    return None
