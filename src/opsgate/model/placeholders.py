"""`{{secret:NAME}}`, which stands for a value that the caller never sees."""

import re
from typing import Annotated

from pydantic import AfterValidator

from opsgate.model.errors import InvalidInput

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_NAME_RULE = "up to 100 letters, digits and . _ -, starting with a letter or digit"
PLACEHOLDER = re.compile(rf"\{{\{{ *secret: *({_NAME}) *\}}\}}")

_MARK = "\ud800"
"""No call can hold it, and no file is decoded to it."""
MARKED = re.compile(_MARK + PLACEHOLDER.pattern)
_LOOKS_LIKE_ONE = re.compile(rf"(?<!{_MARK})\{{\{{ *secret:.{{0,40}}")


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError(f"must be {_NAME_RULE}")
    return name


SecretName = Annotated[str, AfterValidator(check_name)]


def mark_secrets(text: str) -> str:
    """The caller's text, with each `{{secret:NAME}}` marked for `FileStep.writing` to fill in.

    It can then be joined with what a file holds already, whose own placeholders stay as they are.
    """
    marked = PLACEHOLDER.sub(lambda found: _MARK + found[0], text)
    if slip := _LOOKS_LIKE_ONE.search(marked):
        hint = f"Write {{{{secret:NAME}}}}, where NAME is {_NAME_RULE}. literal=true writes the text as it is."
        raise InvalidInput(f"`{unmarked(slip[0])}` names no secret.", hint)
    return marked


def unmarked(text: str) -> str:
    return text.replace(_MARK, "")
