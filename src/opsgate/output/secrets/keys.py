"""The bodies of private keys: in a file, on one line, in a diff, or with a log's prefix before each line."""

import re
from collections.abc import Iterator

from opsgate.output.secrets import Span

_MARKER = re.compile(r"-----(BEGIN|END) [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_BODY = re.compile(
    r"(?>(?:(?>(?:\s|\\[nr])+)(?:[+-]\s*+)?(?:[A-Za-z0-9+/=]++(?=[\r\n\\\"']|\Z| -----END)|[A-Za-z0-9+/=]{40,}+"
    r"|(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]+))+)"
)
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40,}+=*+")
_LAST_WORD = re.compile(r"(?<![^\s\"|])[A-Za-z0-9+/]++=*+(?=\r?\Z|\\n\")")
_WORD = re.compile(r"[A-Za-z0-9+/]++=*+")
_LONGEST_LINE = 400
"""Of a key, with its prefix."""


def key_bodies(text: str, narrow: bool) -> Iterator[Span]:
    markers = list(_MARKER.finditer(text))
    for number, marker in enumerate(markers):
        if marker[1] == "END":
            yield from _lines_before(text, markers[number - 1].end() if number else 0, marker.start())
        elif not (body := _BODY.match(text, marker.end())):
            yield from _lines_after(
                text, marker.end(), markers[number + 1].start() if number + 1 < len(markers) else len(text)
            )
        elif narrow:  # short words stay: between a key's lines, a shell would run them
            yield from (
                word.span() for word in _WORD.finditer(text, *body.span()) if len(word[0]) >= 16 or "=" in word[0]
            )
        else:
            yield body.span()


def _lines_after(text: str, start: int, stop: int) -> Iterator[Span]:
    at = text.find("\n", start, stop) + 1
    while at and (word := _key_line(text, at, _line_end(text, at, stop))):
        yield word
        at = text.find("\n", at, stop) + 1


def _lines_before(text: str, start: int, stop: int) -> Iterator[Span]:
    """A key whose beginning may have been cut off. Its last line can be of any length."""
    lines: list[Span] = []
    end = text.rfind("\n", start, stop)
    while end > start:
        at = max(text.rfind("\n", start, end) + 1, start)
        word = _key_line(text, at, end)
        if not word and not lines and (short := _LAST_WORD.search(text, max(at, end - _LONGEST_LINE), end)):
            word = short.span()
        if not word:
            break
        lines.append(word)
        end = at - 1
    if any(last - first >= 40 for first, last in lines):
        yield from lines


def _line_end(text: str, at: int, stop: int) -> int:
    end = text.find("\n", at, stop)
    return stop if end < 0 else end


def _key_line(text: str, start: int, end: int) -> Span | None:
    words = [word.span() for word in _LONG_WORD.finditer(text, start, end)] if end - start <= _LONGEST_LINE else []
    return words[-1] if words else None
