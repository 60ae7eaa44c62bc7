"""The answer to a call, ready for any front end."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opsgate.model.results import Problem, Result, to_json
from opsgate.output.paging import dumps
from opsgate.output.rendering import Block, blocks, printable


@dataclass(frozen=True)
class Question:
    """A plan that waits for a person. Once `Gateway.approve(id)` is called, the same call goes through."""

    id: str
    text: str
    grant: str = ""
    """What a grant would allow, if the person may give one."""
    url: str = ""
    """Where the console shows it, if one is configured."""


@dataclass(frozen=True)
class Reply:
    result: Result | None = None
    error: Problem | None = None
    notes: list[str] = field(default_factory=list)
    undo: str | None = None
    job: str | None = None
    question: Question | None = None
    as_json: bool = False
    parts: list[dict[str, Any]] | None = None
    """From another MCP server: `result` as MCP content blocks, images included."""
    structured: Any = None
    """From another MCP server: its structured content."""
    media: list[dict[str, Any]] = field(default_factory=list)
    """The MCP content blocks, such as images, that neither the text nor the JSON form can hold."""

    @property
    def is_error(self) -> bool:
        return self.error is not None

    @cached_property
    def data(self) -> dict[str, Any]:
        """The JSON form."""
        asked = {"approval": self.question.id, "approval_url": self.question.url} if self.question else {}
        extras = {"error": self.error, "undo": self.undo, "job": self.job, **asked, "notes": self.notes}
        own: dict[str, Any] = to_json(self.result) or {}
        return own | {key: to_json(value) for key, value in extras.items() if value}

    @property
    def text(self) -> str:
        """The answer in the format that the call asked for."""
        return dumps(self.data) if self.as_json else self.markdown

    @cached_property
    def markdown(self) -> str:
        return "\n".join(map(str, self.blocks()))

    def blocks(self) -> Iterator[Block]:
        for part in (self.error, self.result):
            if part is not None:
                yield from blocks(part)
        yield from (f"note: {printable(note)}" for note in self.notes)
        if self.undo:
            yield f"undo: {self.undo}"
        if self.job:
            yield f"job: {self.job}"
