from typing import Annotated, Literal

from pydantic import Field

from opsgate.builtin import gateway_tool
from opsgate.builtin.batch import OneCall
from opsgate.model.inputs import CONTENT, Input
from opsgate.output.rendering import one_line
from opsgate.pipeline.call import Call
from opsgate.pipeline.sequence import Sequence


class RunInput(Input):
    # Marked as content, since a step may hold a file's. Each step has an audit row of its own.
    steps: Annotated[list[OneCall], CONTENT] = Field(
        min_length=1, max_length=20, description="Calls in order, each {tool, arguments} as it would be made alone"
    )
    title: str = Field("", max_length=100, description="What the run is for, shown to the user")
    on_failure: Literal["stop", "undo"] = Field("stop", description="undo also takes the earlier steps back")


@gateway_tool.change("run")
async def run(call: Call, params: RunInput) -> Sequence:
    """Up to 20 calls in order, under one approval and with one undo. Use it for any job of several changes.

    Each step is judged as if it were called alone, before any starts, and the run stops at the first that fails. A
    step asks again only if it would do something that the user was not shown. A read as the last step checks the job.
    """
    calls = [(step.tool, step.arguments) for step in params.steps]
    return Sequence(call, calls, one_line(params.title), undo_on_failure=params.on_failure == "undo")
