"""`action: help`, derived from the declarations."""

import re
from collections.abc import Sequence
from typing import Any

from annotated_types import Ge, Le

from opsgate.model.errors import InvalidInput, suggest
from opsgate.model.results import Effect, Page, Result, to_json
from opsgate.output.paging import dumps
from opsgate.tools.handler import Action
from opsgate.tools.parameters import Parameter


class ParameterHelp(Result):
    name: str
    type: str
    required: bool
    default: Any = None
    description: str = ""

    def text(self) -> str:
        default = "" if self.default in (None, [], "") else f", default {dumps(self.default)}"
        facts = self.type + (", required" if self.required else default)
        return f"- {self.name} ({facts})" + (f": {self.description}" if self.description else "")


class ActionHelp(Result):
    tool: str
    action: str
    effect: Effect
    description: str
    parameters: list[ParameterHelp] | None = None

    def text(self) -> str:
        effect = "" if self.effect == "read" else f" [{self.effect}, on {self.tool}]"
        return "\n".join([f"{self.action}{effect}: {self.description}", *(p.text() for p in self.parameters or ())])


def action_help(action: Action, listed_as: str, *, detail: bool) -> ActionHelp:
    return ActionHelp(
        tool=listed_as,
        action=action.name,
        effect=action.effect,
        description=action.doc if detail else action.summary,
        parameters=[_parameter_help(parameter) for parameter in action.parameters.values()] if detail else None,
    )


def tool_help(tool: str, actions: Sequence[tuple[Action, str]], topic: str) -> Page[ActionHelp]:
    """A line for each action, or with a topic, the parameters of the actions under it."""
    topic = re.sub(r"[:\s]+", ".", topic.strip()).removeprefix(f"{tool}.")
    chosen = [(action, name) for action, name in actions if topic in ("", action.action, action.name)]
    chosen = chosen or [(action, name) for action, name in actions if topic == action.subaction]
    if not chosen:
        topics = [name for action, _ in actions for name in (action.action, action.name)]
        raise InvalidInput(
            f"{tool} input validation failed: topic: unknown topic {topic[:100]!r}", suggest(topic, topics, 90)
        )
    return Page(items=[action_help(action, name, detail=bool(topic)) for action, name in chosen])


def _parameter_help(parameter: Parameter) -> ParameterHelp:
    low = next((mark.ge for mark in parameter.marks if isinstance(mark, Ge)), None)
    high = next((mark.le for mark in parameter.marks if isinstance(mark, Le)), None)
    bounds = f" {low}-{high}" if low is not None and high is not None and parameter.name != "offset" else ""
    return ParameterHelp(
        name=parameter.name,
        type=_type_name(parameter.schema) + bounds,
        required=parameter.required,
        default=None if parameter.required else to_json(parameter.field.get_default(call_default_factory=True)),
        description=parameter.field.description or "",
    )


def _type_name(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return "|".join(schema["enum"])
    if "items" in schema:
        return f"list of {_type_name(schema['items'])}"
    if "properties" in schema:
        return "{" + ", ".join(f"{name}: {_type_name(inner)}" for name, inner in schema["properties"].items()) + "}"
    return str(schema["type"])
