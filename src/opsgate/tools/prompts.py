"""MCP prompts: instructions for a common job, which a person picks in their client."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from opsgate.output.paging import dumps
from opsgate.safety.policy import Caller
from opsgate.tools.outlines import outlines_of
from opsgate.tools.registry import Registry

_ACTION = re.compile(r"\{(\w+)\.([\w.]+)\}")


@dataclass(frozen=True)
class Prompt:
    """Goes into `Plugin.prompts`."""

    name: str
    description: str
    text: str
    """`{tool.action.subaction}` becomes the way to call that action. The prompt is listed only to callers who may
    use every action that it names so."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    """Each with its description. All are optional, and those given are quoted below the text."""


def offered(prompts: Iterable[Prompt], registry: Registry, caller: Caller) -> list[Prompt]:
    """Those whose actions are all open to the caller."""
    actions = (action for handler in registry.handlers.values() for action in outlines_of(handler))
    usable = {action.full_name for action in actions if registry.is_open(action, caller)}
    return [
        prompt for prompt in prompts if all(f"{tool}.{name}" in usable for tool, name in _ACTION.findall(prompt.text))
    ]


def written(prompt: Prompt, registry: Registry, arguments: Mapping[str, str]) -> str:
    """The text of a prompt that is offered."""

    def call(found: re.Match[str]) -> str:
        action = registry.handlers[found[1]].actions[found[2]]
        subaction = f" subaction={action.subaction}" if action.subaction else ""
        return f"`{registry.listed_name(action)} action={action.action}{subaction}`"

    text = _ACTION.sub(call, prompt.text.strip())
    given = {name: arguments[name] for name in prompt.arguments if arguments.get(name)}
    return f"{text}\n\nUse these values: {dumps(given)}" if given else text
