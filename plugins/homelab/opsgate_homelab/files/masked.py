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
    def of(cls, context: Context, raw: str) -> "MaskedText":
        """Lines the masked text up with the raw one. What does not line up counts as secret."""
        # The masker puts a space between a private key's header and its mask.
        first, *pieces = context.mask(raw).replace(f"----- {MASK}", f"-----{MASK}").split(MASK)
        if not raw.startswith(first):
            return cls(raw, [(0, len(raw))])
        secrets: list[Span] = []
        start = len(first)
        for number, piece in enumerate(pieces, 1):
            if number < len(pieces):
                end = raw.find(piece, start + 1)
            else:
                end = len(raw) - len(piece) if raw.endswith(piece) else -1
            if end <= start:
                return cls(raw, [*secrets, (start, len(raw))])
            secrets.append((start, end))
            start = end + len(piece)
        return cls(raw, secrets)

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


def holds_secrets(context: Context, data: bytes) -> bool:
    text = decode(data)
    return context.mask(text) != text
