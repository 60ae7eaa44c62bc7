"""File names, which are bytes to git. Inside the plugin they are text with surrogate escapes."""

from collections.abc import Collection, Iterable, Iterator
from typing import Annotated

from pydantic import BeforeValidator

LISTED_FILES = 50


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    """The text with any bytes that are not UTF-8 spelt out."""
    return encode(text).decode(errors="backslashreplace")


Printable = Annotated[str, BeforeValidator(printable)]
"""The type of a result's field whose text comes from git, and so may not be UTF-8."""


def nul_list(items: Iterable[str]) -> bytes:
    return b"".join(encode(item) + b"\0" for item in items)


def literal(paths: Iterable[str]) -> list[str]:
    """Pathspecs that match only themselves. GIT_LITERAL_PATHSPECS would do too, but hooks inherit it."""
    return [path if path == "." else f":(literal){path}" for path in paths]


def folders_of(path: str) -> Iterator[str]:
    """The folders above a relative path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def in_scope(path: str, scope: Collection[str]) -> bool:
    return "." in scope or path in scope or any(folder in scope for folder in folders_of(path))


def first_few(items: Collection[str], most: int = 10) -> str:
    """The first few items joined by commas, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return printable(", ".join(list(items)[:most]) + more)


def file_effects(verb: str, paths: Iterable[str]) -> list[str]:
    """A plan's lines: `VERB PATH` for each of the first files, and one that counts the rest."""
    names = list(paths)
    lines = [f"{verb} {name}" for name in names[:LISTED_FILES]]
    if len(names) > LISTED_FILES:
        lines.append(f"{verb} {len(names) - LISTED_FILES} more files")
    return lines
