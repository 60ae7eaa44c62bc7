"""New text for files: whole, or in place of old text. It may name secrets."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from opsgate import (
    MASK,
    Ambiguous,
    Content,
    Context,
    Denied,
    FileState,
    Input,
    InvalidInput,
    Machine,
    NotFound,
    Word,
    mark_secrets,
)
from opsgate_homelab.files.entries import decode, is_binary, readable
from opsgate_homelab.files.masked import MaskedText, Span

MAX_MATCHES = 10_000
_HIDDEN = "\0"
"""Stands for a secret while matching. No call can hold a NUL, so only a whole mask matches it."""

Mode = Annotated[str, Field(pattern=r"^(0o?)?[0-7]{3}$")]


class NewTextInput(Input):
    # Excluded from an approval's key, which the first release stored without it. The plan's words bind it instead.
    literal: bool = Field(False, exclude=True, description="Do not fill in {{secret:NAME}}")

    def marked(self, text: str) -> str:
        """The caller's text, ready for `FileStep.writing`."""
        return text if self.literal else mark_secrets(text)


class NewFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    path: Word
    content: Content
    mode: Mode | None = None


def _from_mapping(files: Any) -> Any:
    """`{"compose.yaml": "..."}` is the other obvious way to write a list of them."""
    match files:
        case [dict() as mapping] if not mapping.keys() & {"path", "content"}:
            return [{"path": path, "content": content} for path, content in mapping.items()]
    return files


NewFiles = Annotated[list[NewFile], Field(max_length=100), BeforeValidator(_from_mapping)]


def text_to_edit(machine: Machine, file: FileState) -> str:
    if file.content is None or is_binary(file.content):
        why = f"over {FileState.MAX_BYTES // 2**20} MiB" if file.content is None else "binary, or text in UTF-16"
        raise InvalidInput(
            f"{readable(file.path)} on {machine.name} is {why}.", "Replace it whole, with write or beam."
        )
    return decode(file.content)


async def replaced(context: Context, raw: str, old: str, new: str, every: bool) -> str:
    masked = await MaskedText.of(context, raw)
    matches = _matches(masked, old)
    if not matches:
        secrets = f" A secret matches only {MASK}." if masked.secrets else ""
        raise NotFound("`old` is not in the file.", f"Copy it from peek, with its spaces and indentation.{secrets}")
    if len(matches) > 1 and not every:
        lines = ", ".join(str(masked.shown(0, start).count("\n") + 1) for start, _ in matches[:10])
        more = " and on" if len(matches) > 10 else ""
        raise Ambiguous(
            f"`old` is in the file {len(matches)} times, at lines {lines}{more}.",
            "Add the lines around the one that is meant, or pass all=true.",
        )
    if (
        len(matches) > MAX_MATCHES
        or len(raw) + sum(len(new) - (end - start) for start, end in matches) > FileState.MAX_BYTES
    ):
        limits = f"{MAX_MATCHES} places, and leaves at most {FileState.MAX_BYTES // 2**20} MiB"
        raise InvalidInput(f"An edit changes at most {limits}.", "Replace the file whole, with write or beam.")
    parts: list[str] = []
    kept: list[Span] = []
    done = length = 0
    for start, end in [*matches, (len(raw), -1)]:
        shift = length - done
        hidden = (span for span, secret in masked.pieces(done, start) if secret)
        kept += [(first + shift, last + shift) for first, last in hidden]
        parts += [raw[done:start], _with_newlines(new, raw, start) if end >= 0 else ""]
        done, length = end, length + len(parts[-2]) + len(parts[-1])
    result = "".join(parts)
    if not set(kept) <= set(await context.secret_spans(result)):
        raise Denied(
            "This edit would alter a secret next to it, or leave one where it is no longer masked.",
            f"To give a secret a new value, put {MASK} for the old value in `old`.",
        )
    return result


def _matches(masked: MaskedText, old: str) -> list[Span]:
    """Where `old` is in the raw text, going only by what a caller can see of it."""
    spans, texts = [], []
    for span, secret in masked.pieces():
        spans.append(span)
        texts.append(_HIDDEN if secret else masked.raw[slice(*span)])
    starts = [0, *accumulate(map(len, texts))]

    def in_raw(place: int) -> int:
        piece = bisect_right(starts, place) - 1
        return spans[piece][0] + place - starts[piece] if piece < len(spans) else len(masked.raw)

    lines = re.split(r"\r?\n", old.replace(MASK, _HIDDEN))
    found = re.finditer(r"\r?\n".join(map(re.escape, lines)), "".join(texts))
    return [(in_raw(match.start()), in_raw(match.end())) for match in found]


def _with_newlines(new: str, raw: str, at: int) -> str:
    """The text form shows CRLF as LF, so a caller cannot know which the line has."""
    if "\n" not in new:
        return new
    end = raw.find("\n", at)
    end = raw.rfind("\n") if end < 0 else end
    return re.sub(r"\r?\n", "\r\n", new) if end > 0 and raw[end - 1] == "\r" else new
