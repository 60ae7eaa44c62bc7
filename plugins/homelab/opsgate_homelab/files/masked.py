"""A file's text, and where in it the secrets are."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from opsgate import MASK, Context
from opsgate_homelab.files.entries import decode, readable

Span = tuple[int, int]


@dataclass(frozen=True)
class MaskedText:
    raw: str
    secrets: list[Span]

    @classmethod
    async def of(cls, context: Context, raw: str) -> "MaskedText":
        return cls(raw, await context.secret_spans(raw))

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[tuple[Span, bool]]:
        """Each stretch of the raw text between two places, and whether it is a secret."""
        end = len(self.raw) if end is None else end
        for number in range(bisect_right(self.secrets, start, key=lambda span: span[1]), len(self.secrets)):
            first, last = self.secrets[number]
            if first >= end:
                break
            if first > start:
                yield (start, first), False
            yield (max(first, start), min(last, end)), True
            start = last
        if start < end:
            yield (start, end), False

    def shown(self, start: int = 0, end: int | None = None) -> str:
        return readable("".join(MASK if secret else self.raw[slice(*span)] for span, secret in self.pieces(start, end)))

    def shows(self, text: str, start: int, end: int) -> bool:
        """Whether the text can be seen between two places. A match that touches a secret would tell on it."""
        return any(text in self.raw[slice(*span)] for span, secret in self.pieces(start, end) if not secret)


async def holds_secrets(context: Context, data: bytes) -> bool:
    return bool(await context.secret_spans(decode(data)))
