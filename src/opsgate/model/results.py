"""The typed models that actions return."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

Effect = Literal["read", "write", "destroy"]

MASK = "[masked]"
"""Stands for a secret in an answer."""


class Result(BaseModel):
    """What an action returns. Its fields are the JSON keys; the text form follows from them.

    A field such as `size_bytes: pydantic.ByteSize` is an exact number in JSON, and `size: 1.5GiB` in text.
    """

    # Validators are built on first use, so that a model costs next to nothing at start-up.
    model_config = ConfigDict(defer_build=True)

    json_only: ClassVar[tuple[str, ...]] = ()
    """Fields that the text form leaves out to save tokens."""

    def text(self) -> str | None:
        """Override to replace the text form. A row that does so is printed as it is, not in a table."""
        return None


class HostResult(Result):
    """A result or row from one host. The pipeline fills in `host`."""

    host: str = ""


class Problem(Result):
    """A failure, as callers see it."""

    host: str | None = None
    kind: str
    message: str
    hint: str = ""

    def text(self) -> str:
        where = f" on {self.host}" if self.host else ""
        return f"error{where} ({self.kind}): {self.message}" + (f"\nhint: {self.hint}" if self.hint else "")


Row = TypeVar("Row")


class Page(Result, Generic[Row]):
    """A list, which the pipeline cuts to `limit`, `offset` and `limits.page_bytes`.

    An action may return a plain list instead. Subclass this to put fields beside the rows. An action that
    skips to `offset` by itself says so with `start`, and gives the whole list's length as `total`.
    """

    items: list[Row]
    total: int | None = None
    next_offset: int | None = None
    errors: list[Problem] = Field(default_factory=list)
    start: int = Field(0, exclude=True)
    from_end: bool = Field(False, exclude=True)
    """For logs: the first page holds the last rows, and `offset` counts back from them."""


class TextPage(Result):
    """A long text, which the pipeline masks whole and then pages. `offset` counts characters."""

    content: str
    next_offset: int | None = None


class CommandOutput(HostResult):
    """How a command ended. `exit_code` is None if it was stopped."""

    command: str
    exit_code: int | None
    stdout: str
    stderr: str


class Outcome(HostResult):
    """What a change would do or did on one host. The fields of `result` appear beside these."""

    outcome: Literal["planned", "done", "unchanged", "failed", "skipped"]
    effect: Effect | None = None
    effects: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    diff: str | None = None
    result: Result | None = None
    error: Problem | None = None


class Recalled(Result):
    """A result that was stored, in both of its forms."""

    values: dict[str, Any]
    shown: str

    def text(self) -> str:
        return self.shown


@cache
def _public_names(model: type[BaseModel]) -> list[str]:
    return [name for name, field in model.model_fields.items() if not field.exclude]


def fields_of(model: BaseModel) -> dict[str, Any]:
    """A model's public fields, in order."""
    if isinstance(model, Recalled):
        return model.values
    values = {name: getattr(model, name) for name in _public_names(type(model))}
    if isinstance(model, Outcome):
        inner = values.pop("result")
        values = {name: value for name, value in values.items() if value is not None}
        return values | {k: v for k, v in (fields_of(inner) if inner else {}).items() if k != "host" or v}
    if isinstance(model, Problem) and model.host is None:
        del values["host"]
    return values


def to_json(value: Any) -> Any:
    """Plain JSON values. Unlike `model_dump`, this keeps the fields of subclasses."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, BaseModel):
        value = fields_of(value)
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return to_jsonable_python(value, inf_nan_mode="null")
