"""The hunks of uncommitted edits, and the ids by which a change picks some of them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opsgate_hug.git.filenames import decode, encode
from opsgate_hug.git.keyed_ids import keyed_id
from opsgate_hug.git.masking import file_patches

ID_LENGTH = 7

_HUNK_START = re.compile(r"^(?=@@ )", re.MULTILINE)
_HUNK = re.compile(r"@@ -(?P<line>\d+)(?:,(?P<length>\d+))? .*\n(?P<body>(?:[-+ \\].*\n)*)")
_EDITED_FILE = re.compile(r"diff --git .*\n(?:old mode .*\nnew mode .*\n)?index (\w+)\.\.\w+(?: 100\d+)?\n--- (.*)\n")
"""Not a file that is new, deleted or renamed, and not a symlink or a submodule. Those go only as a whole."""
_NEW_LINE = re.compile(r"^[+ ](.*\n)(\\)?", re.MULTILINE)
"""A line of the new version, and the start of git's remark if that has no line break."""


@dataclass(frozen=True)
class Hunk:
    id: str
    path: str
    base: str
    """The blob that it changes."""
    start: int
    """How many lines of that come before it."""
    length: int
    """How many lines of that it replaces."""
    body: str

    @property
    def new_text(self) -> bytes:
        return encode("".join(line[:-1] if remark else line for line, remark in _NEW_LINE.findall(self.body)))

    @property
    def label(self) -> str:
        signs = Counter(line[:1] for line in self.body.split("\n"))
        return f"hunk {self.id} of {self.path} at line {self.start + 1} (+{signs['+']} -{signs['-']})"


def parse_hunks(patch: str, key: bytes) -> list[Hunk]:
    return [hunk for header, text in file_patches(patch) for hunk, _ in _file_hunks(header, text, key)]


def with_ids(patch: str, key: bytes) -> str:
    """The patch with `hunk=ID` after each hunk's line numbers, where `git apply` pays it no heed."""
    parts = []
    for header, text in file_patches(patch):
        marked = [part.replace(" @@", f" @@ hunk={hunk.id}", 1) for hunk, part in _file_hunks(header, text, key)]
        parts += [header, *(marked or [text])]
    return "".join(parts)


def splice(base: bytes, hunks: Iterable[Hunk]) -> bytes:
    """The file with just these of its hunks."""
    lines, parts, done = re.findall(rb"[^\n]*\n|[^\n]+", base), [], 0
    for hunk in sorted(hunks, key=lambda hunk: hunk.start):
        parts += [*lines[done : hunk.start], hunk.new_text]
        done = hunk.start + hunk.length
    return b"".join([*parts, *lines[done:]])


def _file_hunks(header: str, text: str, key: bytes) -> Iterator[tuple[Hunk, str]]:
    """Each hunk with its text. Its id rests on its lines and not on their place, unless the file has it twice."""
    if not (edited := _EDITED_FILE.match(header)):
        return
    path = _unquoted(edited[2]).removeprefix("a/")
    parts = [(part, found) for part in _HUNK_START.split(text) if (found := _HUNK.match(part))]
    bodies = Counter(found["body"] for _, found in parts)
    for part, found in parts:
        body = found["body"]
        length = int(found["length"] or 1)
        start = int(found["line"]) - (1 if length else 0)  # a pure insertion names the line before it
        place = start if bodies[body] > 1 else ""
        digest = keyed_id(key, f"{path}\0{place}\0{body}")
        yield Hunk(digest[:ID_LENGTH], path, edited[1], start, length, body), part


def _unquoted(name: str) -> str:
    """A name in a patch's header. Git quotes an odd one as C would, and puts a tab after one that has a space."""
    name = name.removesuffix("\t")
    if not name.startswith('"'):
        return name
    return decode(encode(name[1:-1]).decode("unicode_escape").encode("latin-1"))
