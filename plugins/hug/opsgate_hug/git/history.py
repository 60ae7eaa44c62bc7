"""History for the analyses: read in one streamed pass, and kept under the commits that it covers."""

import hashlib
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, cast

from opsgate import Executor, Host
from opsgate_hug.git.names import decode, encode, literal
from opsgate_hug.git.process import KEPT_BYTES, READING
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.git.times import Window

T = TypeVar("T")
Detail = Literal["none", "files", "lines"]

KEPT_HISTORIES = 16
KEPT_COMMITS = 200_000
KEPT_ANSWERS = 16

# A commit starts with two NULs and a slash. No file's name is empty or starts with a slash.
_START = "\0\0/"
_FORMAT = "--format=%x00/%H %ad %aN <%aE>"
_FLAGS: dict[Detail, list[str]] = {"none": [], "files": ["--name-only"], "lines": ["--numstat"]}

# Beside the refs, a shallow clone's depth and the mailmap decide what git log prints.
_COVERAGE = r"""
git --git-dir="$1" -c help.autocorrect=0 show-ref --head || [ $? = 1 ] || exit 128
cat "$2/shallow" "$2/info/grafts" .mailmap "$(git --git-dir="$1" config --path mailmap.file)" 2>/dev/null | cksum
"""


class Change(NamedTuple):
    """One commit."""

    id: str
    time: int
    zone: int
    """The author's distance from UTC, in seconds."""
    author: str
    files: tuple[str, ...]
    added: int
    deleted: int


def day_of(change: Change) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(change.time + change.zone))


@dataclass
class History:
    changes: list[Change] = field(default_factory=list)
    """Newest first."""
    answers: dict[Hashable, Any] = field(default_factory=dict)

    def during(self, times: Window) -> list[Change]:
        return self.changes if times == (None, None) else [c for c in self.changes if times.holds(c.time)]

    def answer(self, question: Hashable, work_out: Callable[[], T]) -> T:
        if question not in self.answers:
            if len(self.answers) >= KEPT_ANSWERS:
                self.answers.clear()
            self.answers[question] = work_out()
        return cast(T, self.answers[question])


class Parser:
    """Takes `git log -z` in chunks that may end anywhere."""

    def __init__(self, detail: Detail) -> None:
        self.changes: list[Change] = []
        self._counts_lines = detail == "lines"
        self._rest = bytearray(b"\0")
        self._zones: dict[str, int] = {}

    async def feed(self, chunk: bytes) -> None:
        searched = max(len(self._rest) - len(_START), 0)
        self._rest += chunk
        if (end := self._rest.rfind(_START.encode(), searched)) > 0:
            self._parse(bytes(self._rest[:end]))
            del self._rest[:end]

    def finish(self) -> list[Change]:
        self._parse(bytes(self._rest[:-1]))
        return self.changes

    def _parse(self, data: bytes) -> None:
        for record in decode(data).split(_START)[1:]:
            header, _, rest = record.partition("\0\n")
            commit, seconds, zone, author = header.split(" ", 3)
            if zone not in self._zones:
                minutes = int(zone[1:-2] or 0) * 60 + int(zone[-2:] or 0)
                self._zones[zone] = minutes * (-60 if zone.startswith("-") else 60)
            files, added, deleted = rest.split("\0") if rest else [], 0, 0
            if self._counts_lines:
                files, added, deleted = _counted(files)
            names = tuple(map(sys.intern, files))
            self.changes.append(
                Change(commit, int(seconds or 0), self._zones[zone], sys.intern(author), names, added, deleted)
            )


def _counted(fields: list[str]) -> tuple[list[str], int, int]:
    files, added, deleted = [], 0, 0
    remaining = iter(fields)
    for entry in remaining:
        plus, minus, path = entry.split("\t", 2)
        files.append(path or [next(remaining), next(remaining)][1])  # a rename's two names follow its counts
        if plus != "-":
            added, deleted = added + int(plus), deleted + int(minus)
    return files, added, deleted


def log_arguments(detail: Detail) -> list[str]:
    return ["log", "-z", "--date=raw", _FORMAT, "--no-textconv", "--no-ext-diff", "--no-renames", *_FLAGS[detail]]


async def read_history(
    repo: Repo, detail: Detail, *, all_refs: bool = False, flags: Sequence[str] = (), file: str | None = None
) -> History:
    """HEAD's history, or that of every branch, remote branch and tag."""
    layout = repo.layout
    done = await repo.machine.shell(_COVERAGE, layout.git_dir, layout.common_dir, cwd=repo.root, env=READING)
    *refs, checksum = decode(done.stdout).split("\n")[:-1]
    wanted = ("HEAD", *((HEADS, TAGS, "refs/remotes/") if all_refs else ()))
    tips = sorted({target for target, _, name in (ref.partition(" ") for ref in refs) if name.startswith(wanted)})
    if not tips:
        return History()
    args = [*log_arguments(detail), *flags, "--stdin", *(["--follow", "--", *literal([file])] if file else ["--"])]
    coverage = [layout.common_dir, checksum, *tips, *(ref for ref in refs if " refs/replace/" in ref), *args]
    key = hashlib.sha256(encode("\0".join(coverage))).hexdigest()
    kept = repo.machine.keep(_kept_histories)
    history = kept.pop(key, None)
    if history is None:
        parser, timeout = Parser(detail), repo.context.limits.job_timeout
        stdin = "\n".join([*tips, ""]).encode()
        # Git flushes after every commit that it writes to a pipe, unless told otherwise.
        env = {"GIT_FLUSH": "0"}
        await repo.git.run(*args, stdin=stdin, env=env, on_stdout=parser.feed, max_bytes=KEPT_BYTES, timeout=timeout)
        history = History(parser.finish())
    kept[key] = history
    while len(kept) > KEPT_HISTORIES or (len(kept) > 1 and sum(len(h.changes) for h in kept.values()) > KEPT_COMMITS):
        del kept[next(iter(kept))]
    return history


def _kept_histories(host: Host, executor: Executor) -> dict[str, History]:
    """The least recently used comes first."""
    return {}
