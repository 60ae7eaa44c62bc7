from opsgate.actions.context import Context
from opsgate.actions.errors import NotFound
from opsgate.actions.inputs import Offset, Word
from opsgate.actions.results import TextPage
from opsgate.builtin import gateway_tool


class OutputInput(Offset):
    id: Word


@gateway_tool.read("output")
async def output(context: Context, params: OutputInput) -> TextPage:
    """The whole text of an answer that was cut to fit, page by page. It is kept for an hour."""
    text = context.gateway.state.outputs.get(params.id, context.caller.owner)
    if text is None:
        raise NotFound(f"No output {params.id} is kept.", "Outputs last an hour. Make the call again.")
    return TextPage(content=text)
