"""Hiding secrets in text and in results."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from opsgate.model.placeholders import PLACEHOLDER
from opsgate.model.results import MASK, to_json
from opsgate.output.secrets import Span
from opsgate.output.secrets.assignments import MAY_HOLD_NAME, assigned_values
from opsgate.output.secrets.forms import known_forms, tokens, url_logins
from opsgate.output.secrets.keys import key_bodies
from opsgate.output.secrets.names import is_secret_name, is_value
from opsgate.output.secrets.signs import may_hold_secret

SHORTEST_KNOWN = 6
"""A secret shorter than this would match ordinary words, so it is masked only by its name."""
PIECE = 12
"""Of a stored secret that was cut short, fewer characters than this show at the cut."""
LONGEST_IN_PIECES = 256
"""The longest that `secret.generate` makes."""

_ESCAPE = re.compile(r"(?:\x1b|\\u001[bB])(?:\[[0-9;?]{0,40}[A-Za-z]|\(B)")
_NOT_PRINTABLE = re.compile(b"[^ -~]")
_WORD = re.compile("[A-Z]?[a-z]+")
_LINE_CONTENT = re.compile(r"\S[^\r\n]*")


class Masker:
    """Masks values under secret-looking names, URL logins, well-known tokens, private keys and `known` values."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = frozenset(form for value in known for form in _spellings(value))
        self._code: set[str] | None = None
        self._original: Masker | None = None
        self._inherited: frozenset[str] = frozenset()

    def copy(self) -> "Masker":
        """One that can learn what is secret in a call and what is not, and keep that to itself.

        It also masks what this one comes to know later.
        """
        masker = Masker()
        masker._original, masker._code = self, set()
        return masker

    def know(self, values: Iterable[str]) -> None:
        self._known |= {form for value in values for form in _spellings(value)}

    def know_pieces(self, values: Iterable[str]) -> None:
        """Mask what is left of these where a program or a limit has cut them."""
        self._known |= {piece for value in values if len(value) <= LONGEST_IN_PIECES for piece in _pieces(value)}

    def learn(self, variables: Mapping[str, str]) -> None:
        """From now on, mask wherever it appears what would be masked in these variables."""
        values = []
        for name, value in variables.items():
            values += [value] if _is_secret(name, value) else [value[slice(*span)] for span in self.spans(value)]
        self.know(values)

    def spans(self, text: str, *, narrow: bool = False) -> list[Span]:
        """Where the secrets are, in order and apart.

        With `narrow`, each is one plain word at most, so that it cannot hide a command from a person.
        """
        if self._original and (inherited := self._original._known) is not self._inherited:
            self._known, self._inherited = self._known | inherited, inherited
        if "\x1b" in text or "\\u001" in text:
            return _through_escapes(text, lambda plain: _merged(self._find(plain, narrow)))
        if may_hold_secret(text) or (self._known and any(map(text.__contains__, self._known))):
            return _merged(self._find(text, narrow))
        return []

    def text(self, text: str, *, narrow: bool = False) -> str:
        spans = self.spans(text, narrow=narrow)
        return hide(text, spans) if spans else text

    def file(self, text: str) -> str:
        """With a mask for each line of a secret, so that every line keeps its number."""
        return hide_lines(text, self.spans(text))

    def command(self, command: str) -> str:
        """As in a plan. At the start of a line, `TOKEN=a deploy` would pass for a setting, and be hidden whole."""
        return self.text(f"run {command}").removeprefix("run ")

    def value(self, value: Any) -> Any:
        """A masked copy of anything that a result can hold."""
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, BaseModel):
            return value.model_copy(update=dict(zip(vars(value), self._values(vars(value)), strict=True)))
        if isinstance(value, Mapping):
            return dict(zip(self._keys(value), self._values(value), strict=True))
        if isinstance(value, list | tuple):
            before = [None, *value]
            return [MASK if _is_flag_value(flag, v) else self.value(v) for flag, v in zip(before, value, strict=False)]
        return self._other(value)

    def _find(self, text: str, narrow: bool) -> Iterator[Span]:
        for secret in self._known:
            at = text.find(secret)
            while at >= 0:
                yield at, at + len(secret)
                at = text.find(secret, at + len(secret))
        if "{{" in text:  # `secret:NAME` would pass for a setting
            text = PLACEHOLDER.sub(lambda found: "{{" + "x" * (len(found[0]) - 4) + "}}", text)
        if "PRIVATE KEY" in text:
            yield from key_bodies(text, narrow)
        if "://" in text:
            yield from url_logins(text, narrow)
        yield from tokens(text)
        lower = text.lower()
        yield from known_forms(text, lower, narrow)
        if MAY_HOLD_NAME.search(lower):
            yield from assigned_values(text, narrow, set() if self._code is None else self._code)

    def _keys(self, mapping: Mapping[Any, Any]) -> Iterator[Any]:
        """Masked keys are numbered, so that no two become one."""
        for number, key in enumerate(mapping, 1):
            masked = self.text(str(key))
            yield key if masked == str(key) else f"{masked} ({number})"

    def _values(self, mapping: Mapping[Any, Any]) -> Iterator[Any]:
        label = mapping.get("name")  # {name: DB_PASSWORD, value: ...}
        for key, value in mapping.items():
            yield MASK if _is_secret(label if key == "value" and label else key, value) else self.value(value)

    def _other(self, value: object) -> Any:
        """A URL, a set, a dataclass and the like keep their type unless they hold a secret."""
        try:
            plain = to_json(value)
        except ValueError:  # no answer can show it
            return value
        masked = self.value(plain)
        return value if masked == plain else masked


def hide(text: str, spans: Iterable[Span]) -> str:
    return _replaced(text, spans, lambda start, _: f" {MASK}" if text.endswith("KEY-----", 0, start) else MASK)


def hide_lines(text: str, spans: Iterable[Span]) -> str:
    return _replaced(text, spans, lambda start, end: _LINE_CONTENT.sub(MASK, text[start:end]))


def _replaced(text: str, spans: Iterable[Span], mask: Callable[[int, int], str]) -> str:
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], mask(start, end)]
        done = end
    return "".join(parts) + text[done:] if parts else text


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _through_escapes(text: str, find: Callable[[str], list[Span]]) -> list[Span]:
    """Search the text as a terminal shows it, and give the places in the text as it is."""
    pieces = _ESCAPE.split(text)
    piece_ends = list(accumulate(map(len, pieces)))
    skipped = [0, *accumulate(map(len, _ESCAPE.findall(text)))]

    def place(at: int) -> int:
        return at + skipped[bisect_right(piece_ends, at)]

    return [(place(start), place(end - 1) + 1) for start, end in find("".join(pieces))]


def _spellings(secret: str) -> set[str]:
    """As it is, as a URL, JSON and Compose escape it, as a Compose project's name, and as `ps` prints it."""
    if len(secret) < SHORTEST_KNOWN or secret in MASK:
        return set()
    escaped = quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], secret.replace("$", "$$")
    as_name = re.sub("[^a-z0-9_-]", "", secret.lower()).lstrip("_-")
    names = [as_name] if len(as_name) >= 2 * SHORTEST_KNOWN else []
    return {secret, *escaped, *names, _NOT_PRINTABLE.sub(b"?", secret.encode(errors="replace")).decode()}


def _pieces(secret: str) -> set[str]:
    """Those that look random. A word, or the start of a URL, also turns up on its own."""
    pieces = {secret[-PIECE:], *(secret[at : at + PIECE] for at in range(0, len(secret), PIECE))}
    return {piece for piece in pieces if len(piece) == PIECE and piece.isalnum() and not _WORD.fullmatch(piece)}


def _is_secret(name: object, value: object) -> bool:
    if not (isinstance(name, str) and type(value) in (str, int) and is_secret_name(name[:200])):
        return False
    is_count = name.lower() == "pass" and type(value) is int
    return not is_count and is_value(str(value))


def _is_flag_value(flag: object, value: object) -> bool:
    is_flag = isinstance(flag, str) and flag.startswith("--") and "=" not in flag and " " not in flag
    return is_flag and not str(value).startswith("-") and _is_secret(flag, value)
