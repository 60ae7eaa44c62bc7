"""A file's text, and where in it the secrets are."""

from collections.abc import Iterator
from dataclasses import dataclass

from opsgate import MASK, Context
from opsgate_homelab.scout.files.entries import readable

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
        secrets, start = [], len(first)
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

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[tuple[Span, str]]:
        """Each stretch of the raw text between two places, and what is shown for it."""
        end = len(self.raw) if end is None else end
        for first, last in self.secrets:
            if first < end and last > start:
                if first > start:
                    yield (start, first), self.raw[start:first]
                yield (max(first, start), min(last, end)), MASK
                start = last
        if start < end:
            yield (start, end), self.raw[start:end]

    def shown(self, start: int = 0, end: int | None = None) -> str:
        return readable("".join(text for _, text in self.pieces(start, end)))
