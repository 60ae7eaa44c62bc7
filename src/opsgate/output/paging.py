"""Keeping answers small. Secrets are masked before anything is cut, so that no cut splits one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from opsgate.model.results import Page, Result, TextPage, to_json
from opsgate.output.masking import Masker
from opsgate.output.rendering import as_text, row_size

R = TypeVar("R", bound=Result)

FOOTER_BYTES = 200
"""Room left on a page for its column names and the line that says how to go on."""


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Window:
    """The part of a result that one answer may hold."""

    page_bytes: int
    as_json: bool
    offset: int | None = None
    """None if the action takes no `offset`."""
    limit: int | None = None

    def size(self, result: Result) -> int:
        return len((dumps(to_json(result)) if self.as_json else as_text(result)).encode(errors="replace"))

    def show(self, result: Result, masker: Masker) -> Result:
        """The masked page that was asked for."""
        if isinstance(result, Page):
            return self._rows(result, masker)
        masked: Result = masker.value(result)
        return self._text(masked, self.offset) if isinstance(masked, TextPage) and self.offset is not None else masked

    def shrink(self, result: R) -> R | None:
        """A copy with its longest texts and lists cut until it fits, or None if it fits as it is."""
        if self.size(result) <= self.page_bytes:
            return None
        room = self.page_bytes
        while True:
            room = room * 3 // 4
            cut: R = _cut(result, room)
            if self.size(cut) <= self.page_bytes - FOOTER_BYTES or room < 100:
                return cut

    def _rows(self, page: Page[Any], masker: Masker) -> Page[Any]:
        total = page.start + len(page.items) if page.total is None else page.total
        shown: Page[Any] = masker.value(page.model_copy(update={"items": [], "total": total}))
        if self.offset is None:
            return shown.model_copy(update={"items": masker.value(page.items)})
        rows = (page.items[::-1] if page.from_end else page.items)[max(self.offset - page.start, 0) :][: self.limit]
        room = self.page_bytes - FOOTER_BYTES - min(self.size(shown), self.page_bytes // 2)
        kept: list[Any] = []
        for row in map(masker.value, rows):
            room -= len(dumps(to_json(row)).encode(errors="replace")) + 1 if self.as_json else row_size(row)
            if room < 0 and kept:
                break
            kept.append(row)
        while True:
            end = self.offset + len(kept)
            shown.items = kept[::-1] if page.from_end else kept
            shown.next_offset = end if kept and end < total else None
            if len(kept) <= 1 or self.size(shown) <= self.page_bytes:  # a row's size was an estimate
                return shown
            kept = kept[: len(kept) * 4 // 5]

    def _text(self, page: TextPage, offset: int) -> TextPage:
        length = self.page_bytes
        while True:
            part = page.content[offset : offset + length]
            more = offset + len(part) < len(page.content)
            if more and (line_end := part.rfind("\n") + 1) > length // 2:
                part = part[:line_end]
            shown = page.model_copy(update={"content": part, "next_offset": offset + len(part) if more else None})
            if self.size(shown) <= self.page_bytes or length < 50:
                return shown
            length = length * 7 // 8


def _cut(value: Any, room: int) -> Any:
    """Texts keep their start and more of their end, where programs put their verdict."""
    if isinstance(value, str) and len(value) > room:
        head, tail = room // 4, room - room // 4
        return f"{value[:head]}\n[... {len(value) - room} characters cut ...]\n{value[-tail:]}"
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _cut(item, room) for name, item in value})
    if isinstance(value, Mapping):
        return {key: _cut(item, room) for key, item in list(value.items())[: max(room // 10, 20)]}
    if isinstance(value, list):
        most = max(room // 40, 3)
        kept = [_cut(item, room) for item in value[:most]]
        if len(value) > most and isinstance(value[0], str):
            kept.append(f"[... {len(value) - most} more cut ...]")
        return kept
    return value
