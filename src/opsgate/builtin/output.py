from opsgate.builtin import gateway_tool
from opsgate.model.errors import NotFound
from opsgate.model.inputs import Offset, Word
from opsgate.model.results import TextPage
from opsgate.pipeline.call import Call


class OutputInput(Offset):
    id: Word


@gateway_tool.read("output")
async def output(call: Call, params: OutputInput) -> TextPage:
    """The whole text of an answer that was cut to fit, page by page. It is kept for an hour."""
    state = call.services.state
    text = await state.read(state.outputs.get, params.id, call.caller.owner)
    if text is None:
        raise NotFound(f"No output {params.id} is kept.", "Outputs last an hour. Make the call again.")
    return TextPage(content=text)
