"""Compose's `.env` files and `${VARIABLES}`, read well enough to know their secrets and the paths made from them."""

import re
from collections.abc import Iterator, Mapping

_ENTRY = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(?P<name>[\w.\[\]-]++)[ \t]*+[=:][ \t]*+"""
    r"""(?:'(?P<literal>(?>(?:\\.|[^'\\])*))'|"(?P<quoted>(?>(?:\\.|[^"\\])*))"|["']?(?P<bare>[^\r\n]*+))""",
    re.MULTILINE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$$"}
_DOLLAR = re.compile(r"\$(?:\$|(?P<name>[A-Za-z_]\w*+)|\{(?P<braced>\w++)(?P<operator>:?[-+?])?)|\}")


def assignments(text: str, known: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each name with its value, in order. Values are filled in from `known`, and then from earlier lines."""
    variables = dict(known)
    for entry in _ENTRY.finditer(text.removeprefix("\ufeff")):
        if entry["literal"] is not None:
            value = entry["literal"].replace("\\'", "'")
        elif entry["quoted"] is not None:
            value = fill_in(
                re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), entry["quoted"]), variables
            )
        else:
            value = fill_in(entry["bare"].partition(" #")[0].rstrip(), variables)
        if entry["name"] not in known:
            variables[entry["name"]] = value
        yield entry["name"], value


def fill_in(text: str, variables: Mapping[str, str]) -> str:
    """Replace `$NAME`, `${NAME}` and forms such as `${NAME:-default}`, which may be nested."""
    parts: list[str] = []
    unclosed: list[tuple[re.Match[str], int]] = []
    done = 0
    for found in _DOLLAR.finditer(text):
        parts.append(text[done : found.start()])
        done = found.end()
        if found["name"]:
            parts.append(variables.get(found["name"], ""))
        elif found["braced"]:
            unclosed.append((found, len(parts)))
        elif found[0] == "}" and unclosed:
            opening, start = unclosed.pop()
            value = variables.get(opening["braced"])
            parts[start:] = [_choose(value, opening["operator"] or "", "".join(parts[start:]))]
        else:
            parts.append(found[0][0])
    return "".join(parts) + text[done:]


def _choose(value: str | None, operator: str, word: str) -> str:
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith("+"):
        return word if is_set else ""
    if operator.endswith("-") and not is_set:
        return word
    return value or ""
