import math
import re
from collections import Counter
from typing import Any

from pydantic import Field

from opsgate.builtin import gateway_tool
from opsgate.model.inputs import Paged
from opsgate.model.results import Effect, Result
from opsgate.pipeline.call import Call
from opsgate.tools.handler import Action, BaseHandler
from opsgate.tools.registry import SelfListed

_FILLER = {"a", "an", "and", "are", "do", "for", "how", "i", "in", "is", "it", "my", "of", "on", "or", "the", "to"}


class FindInput(Paged):
    query: str = Field(max_length=500)
    limit: int = Field(8, ge=1, le=100)


class ActionMatch(Result):
    tool: str
    action: str | None
    """None for another MCP server's tool, which takes none."""
    subaction: str | None
    effect: Effect
    required: list[str]
    description: str


@gateway_tool.read("find")
async def find(call: Call, params: FindInput) -> list[ActionMatch]:
    """The actions of every tool that fit a few words, best first."""
    if call.services.upstreams:
        await call.services.upstreams.settled()
    registry = call.services.registry
    actions = [pair for handler in registry.handlers.values() for pair in registry.open_actions(handler, call.caller)]
    weights = [_weights(action, registry.handler(tool, call.caller).description) for action, tool in actions]
    spread = Counter(stem for weight in weights for stem in weight)
    wanted = _stems(params.query)
    # A word that few actions have says more.
    scores = [sum(w[stem] * math.log(1 + len(actions) / spread[stem]) for stem in wanted & w.keys()) for w in weights]
    ranked = sorted(zip(scores, actions, strict=True), key=lambda scored: -scored[0])
    return [
        ActionMatch(
            tool=tool,
            action=None if action.listed_as else action.action,
            subaction=action.subaction,
            effect=action.effect,
            required=_required(action, registry.handler(tool, call.caller)),
            description=action.summary,
        )
        for score, (action, tool) in ranked
        if score > ranked[0][0] / 3
    ]


def _required(action: Action, handler: BaseHandler[Any]) -> list[str]:
    if isinstance(handler, SelfListed):
        return list(handler.listing().schema.get("required", ()))
    return [name for name, parameter in action.parameters.items() if parameter.required]


def _weights(action: Action, about_tool: str) -> dict[str, float]:
    places = {about_tool: 0.5, " ".join([action.doc, *action.parameters]): 1, action.summary: 2, action.full_name: 3}
    return {stem: weight for text, weight in places.items() for stem in _stems(text)}


def _stems(text: str) -> set[str]:
    """Enough stemming that "staging", "staged" and "stage" meet."""
    words = set(re.findall("[a-z0-9]+", text.lower())) - _FILLER
    return {re.sub(r"(?<=...)(ies|ing|ed|es|[sey])$", "", word) for word in words}
