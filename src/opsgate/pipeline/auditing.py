"""A call's row in the audit trail."""

import asyncio
import time
from dataclasses import replace

from opsgate.model.errors import OpsError, log
from opsgate.model.results import to_json
from opsgate.output.masking import Masker
from opsgate.output.paging import dumps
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
    text = dumps(to_json(masked) | ({"dry_run": True} if request.dry_run else {}))
    return text if len(text) <= AUDITED_BYTES else dumps({"cut": text[:AUDITED_BYTES]})


async def audit(call: Call, *, tool_is_known: bool) -> None:
    """Finish the row of a call that has ended. Nothing here fails the call."""
    entry, services = call.entry, call.services
    entry.seconds = time.time() - entry.at
    entry.action = services.masker.text(entry.action).encode(errors="replace").decode()
    entry.message = entry.message.encode(errors="replace").decode()
    entry.hosts = entry.hosts or list(call.context.machines)
    for observe in services.observers:
        observe(entry if tool_is_known else replace(entry, action="unknown"))
    try:
        await services.state.write_soon(services.state.audit.save, entry)
    except OpsError as error:
        log.warning("call not audited: %s", error.message)
    except asyncio.CancelledError:
        pass  # the call has already ended as its row says, and the row is still written
