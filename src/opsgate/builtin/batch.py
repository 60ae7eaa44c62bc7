from typing import Any

from pydantic import Field

from opsgate.builtin import gateway_tool
from opsgate.model.errors import Failed, InvalidInput
from opsgate.model.inputs import Input
from opsgate.model.results import Page, Result
from opsgate.pipeline.context import Context, together


class OneCall(Input):
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class Batch(Input):
    calls: list[OneCall] = Field(min_length=1, max_length=20)


class Answer(Result):
    tool: str
    action: str
    is_error: bool
    result: dict[str, Any]
    answer: str = Field(exclude=True)

    def text(self) -> str:
        return f"## {self.tool} {self.action}\n{self.answer}"


@gateway_tool.read("batch")
async def batch(context: Context, params: Batch) -> Page[Answer]:
    """Up to 20 reads at once, answered in order. Each has its own result or error; the call fails only if all do."""
    if context.in_batch:
        raise InvalidInput("A batch cannot hold another.", "Put all the calls in one.")

    async def one(call: OneCall) -> Answer:
        arguments = call.arguments | {"response_format": "json" if context.as_json else "markdown"}
        reply = await context.gateway.call(call.tool, arguments, caller=context.caller, in_batch=True)
        context.media += reply.media
        action = ".".join(str(arguments[key]) for key in ("action", "subaction") if arguments.get(key))
        return Answer(tool=call.tool, action=action, is_error=reply.is_error, result=reply.data, answer=reply.markdown)

    answers: Page[Answer] = Page(items=await together(map(one, params.calls)))
    if all(answer.is_error for answer in answers.items):
        raise Failed("Every call in the batch failed.", result=answers)
    return answers
