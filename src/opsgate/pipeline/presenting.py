"""Making a reply fit to be shown: masked, paged, and cut if it is still too large."""

import asyncio
from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from opsgate.model.errors import OpsError
from opsgate.model.results import Result, to_json
from opsgate.output.paging import Window, dumps
from opsgate.output.rendering import as_text
from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call
from opsgate.state.database import new_id

SMALL_CHARACTERS = 1000
"""Masking this much takes less time than handing it to a thread."""


async def present(reply: Reply, call: Call, window: Window) -> Reply:
    masker, page_bytes = call.masker, window.page_bytes
    error = masker.value(reply.error)
    if error:
        error = replace(window, page_bytes=page_bytes // 2).shrink(error) or error
    notes = masker.value([*call.context.notes, *reply.notes])
    reply = replace(reply, error=error, notes=notes, media=call.media, as_json=window.as_json)
    if reply.result is None:
        return reply
    beside_result = _size(replace(reply, result=None))
    window = replace(window, page_bytes=max(page_bytes - beside_result, page_bytes // 2))
    show = partial(window.show, reply.result, masker)
    whole = show() if _is_small(reply.result) else await asyncio.to_thread(show)
    reply = replace(reply, result=whole)
    if _size(reply) > page_bytes and (cut := window.shrink(whole)):
        return replace(reply, result=cut, notes=[*reply.notes, await _keep_whole(whole, call)])
    return reply


def _is_small(result: Result) -> bool:
    left, values = SMALL_CHARACTERS, list[object]([result])
    while values and left >= len(values):
        value = values.pop()
        if isinstance(value, BaseModel):
            values += vars(value).values()
        elif isinstance(value, list):
            values += value[: left + 1]
        elif not isinstance(value, str | int | None):
            return False
        left -= len(value) if isinstance(value, str) else 1
    return not values and left >= 0


def _size(reply: Reply) -> int:
    return len(reply.text.encode(errors="replace"))


async def _keep_whole(whole: Result, call: Call) -> str:
    """Returns the note that says how to read it."""
    state, output = call.services.state, new_id("o")
    text = dumps(to_json(whole)) if call.as_json else as_text(whole)
    try:
        await state.write_soon(state.outputs.save, output, call.caller.name, text)
    except OpsError as error:
        return f"This answer was cut to fit, and the rest could not be kept. {error.message}"
    return f"This answer was cut to fit. For all of it, call gateway with action=output id={output}."
