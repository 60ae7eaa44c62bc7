"""What a tool list needs to know of each action. opsgate's own tools ship it, so that a start imports no action.

Only what clients are told comes from here. Calls, policy and help always use the real actions.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from opsgate.model.results import Effect
from opsgate.tools.handler import Action, BaseHandler

SHIPPED_FILE = "opsgate-outlines.jsonl"
"""In a tool's `actions_in` package. `scripts/reference.py` writes it, and a test fails when it is out of date."""


@dataclass(frozen=True)
class Outline:
    tool: str
    action: str
    subaction: str | None
    effect: Effect
    required: list[str]
    parameters: dict[str, dict[str, Any]]
    """Each one's schema."""
    descriptions: dict[str, str]
    listed_as: str | None = None

    @classmethod
    def of(cls, action: Action) -> Self:
        parameters = action.parameters
        return cls(
            tool=action.tool,
            action=action.action,
            subaction=action.subaction,
            effect=action.effect,
            required=[name for name, parameter in parameters.items() if parameter.required],
            parameters={name: parameter.schema for name, parameter in parameters.items()},
            descriptions={name: p.field.description for name, p in parameters.items() if p.field.description},
            listed_as=action.listed_as,
        )

    @property
    def full_name(self) -> str:
        return ".".join(part for part in (self.tool, self.action, self.subaction) if part)


def outlines_of(handler: BaseHandler[Any]) -> list[Outline]:
    """From the shipped file if the tool has one, and else from its actions, which imports them."""
    if (file := shipped_path(handler)) and file.is_file():
        return [Outline(**json.loads(line)) for line in file.read_bytes().splitlines()]
    return [Outline.of(action) for action in handler.actions.values()]


def shipped_path(handler: BaseHandler[Any]) -> Path | None:
    """Found from the plugin's top package, which is loaded already, so that none of its code runs here."""
    top, *below = (handler.actions_in or "").split(".")
    folders = getattr(sys.modules.get(top), "__path__", ())
    return next((Path(folder, *below, SHIPPED_FILE) for folder in folders), None)


def as_shipped(handler: BaseHandler[Any]) -> str:
    return "".join(f"{json.dumps(asdict(Outline.of(action)))}\n" for action in handler.actions.values())
