import re
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field, model_validator

from opsgate import HostResult, Machine, Paged
from opsgate_homelab.files.entries import Entry, Kind, PathInput, decode, encode, look, readable, shown, walk
from opsgate_homelab.files.masked import MaskedText
from opsgate_homelab.tools import scout

MATCHES_PER_FILE = 200
MAX_FETCHED = 16 * 2**20
LINES_BEFORE = 120
"""Fetched with each match, so that a line inside a private key or a YAML block is known to be secret."""
EXCERPT = 240

# Exit codes say nothing here: grep's 1 for "no match" and its 2 for an error both become xargs's 123.
_CANDIDATES = 'LC_ALL=C xargs -0 grep -l -I -F -e "$1" --'
_MATCHES = r"""
LC_ALL=C xargs -0 sh -c 'text=$1 most=$2 before=$3; shift 3
  for f; do printf "\0%s\0" "$f"; grep -n -I -F -m "$most" -B "$before" -e "$text" -- "$f" | tr -d "\000"; done
' sh "$1" "$2" "$3" | head -c "$4"
"""
_NUMBERED = re.compile(r"(\d+)[:-](.*)", re.DOTALL)


class FindInput(PathInput, Paged):
    pattern: str | None = Field(None, max_length=500, description="Glob for the name")
    grep: str | None = Field(None, max_length=500, pattern=r"^[^\n]*$", description="Text that a line must hold")
    depth: int = Field(3, ge=1, le=10)
    limit: int = Field(100, ge=1, le=1000, description=Paged.model_fields["limit"].description)

    @model_validator(mode="after")
    def _asks_for_something(self) -> "FindInput":
        if not (self.pattern or self.grep):
            raise ValueError("give `pattern` (a glob for the name), `grep` (text in the content), or both")
        if "/" in (self.pattern or "").removeprefix("**/"):
            raise ValueError("pattern is compared with the name alone; put the folder in `target`")
        return self


class FoundFile(HostResult):
    json_only: ClassVar = ("type",)

    path: str
    type: Kind
    size: int | None = None
    line: int | None = None
    match: str | None = None


@scout.read("find")
async def find(machine: Machine, params: FindInput) -> list[FoundFile]:
    """Find files below a folder by name (`pattern`), by content (`grep`), or both.

    `grep` is plain, case-sensitive text, and gives a row for each line. It skips binary files and never matches
    inside a secret. Links are not followed.
    """
    path = await machine.confine(params.path, read_only=True, sudo=params.sudo)
    top = await look(machine, path, params.sudo)
    entries = [top]
    if top.kind == "directory":
        tests = ["-name", (params.pattern or "*").removeprefix("**/"), *(["-type", "f"] if params.grep else [])]
        entries = await shown(machine, await walk(machine, path, params.depth, *tests, sudo=params.sudo))
    rows = await _grep(machine, entries, params.grep, params.sudo) if params.grep else [*map(_row, entries)]
    if not rows and top.kind == "directory":
        machine.context.note(f"Searched {params.depth} levels down; `depth` goes up to 10.")
    return rows


def _row(entry: Entry) -> FoundFile:
    size = entry.size if entry.kind == "file" else None
    return FoundFile(path=readable(entry.path), type=entry.kind, size=size)


async def _grep(machine: Machine, entries: list[Entry], text: str, sudo: bool) -> list[FoundFile]:
    """The host narrows the search down, and the gateway decides on the masked lines."""
    note = machine.context.note
    paths = [entry.path for entry in entries if entry.kind == "file"]
    if not paths:
        return []
    done = await machine.shell(_CANDIDATES, text, stdin=_names(paths), sudo=sudo, ok=None)
    if troubles := done.error_text.splitlines():
        note(f"{machine.name}: {len(troubles)} files could not be searched, such as: {troubles[0]}")
    named = set(decode(done.stdout).split("\n"))
    if not (paths := [path for path in paths if path in named or "\n" in path]):
        return []
    bounds = map(str, (MATCHES_PER_FILE + 1, LINES_BEFORE, MAX_FETCHED))
    done = await machine.shell(_MATCHES, text, *bounds, stdin=_names(paths), sudo=sudo)
    fetched = decode(done.stdout)
    if len(done.stdout) >= MAX_FETCHED:
        fetched = fetched.rpartition("\n")[0]
        note(f"{machine.name}: stopped early, as too much matches. Narrow `grep`, `pattern` or `target`.")
    rows = []
    parts = fetched.split("\0")[1:]
    for path, output in zip(parts[0::2], parts[1::2], strict=False):
        matches = [*_matches(machine, output, text)]
        if len(matches) > MATCHES_PER_FILE:
            note(f"{machine.name}: only the first {MATCHES_PER_FILE} matches of each file are listed.")
        rows += [FoundFile(path=readable(path), type="file", line=n, match=s) for n, s in matches[:MATCHES_PER_FILE]]
    return rows


def _names(paths: list[str]) -> bytes:
    return encode("".join(f"{path}\0" for path in paths))


def _matches(machine: Machine, output: str, text: str) -> Iterator[tuple[int, str]]:
    lines = [(int(found[1]), found[2]) for line in output.split("\n") if (found := _NUMBERED.match(line))]
    masked = MaskedText.of(machine.context, "\n".join(line for _, line in lines))
    start = 0
    for number, line in lines:
        if text in line and text in (visible := masked.shown(start, start + len(line))):
            first = max(visible.index(text) - EXCERPT // 2, 0) if len(visible) > EXCERPT else 0
            last = first + EXCERPT + len(text)
            before = "…" if first > 0 else ""
            after = "…" if last < len(visible) else ""
            yield number, before + visible[first:last].strip() + after
        start += len(line) + 1
