"""History for the analyze actions. It is read with one streamed `git log`, and cached until the refs move."""

import hashlib
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, cast

from opsgate import Executor, Host
from opsgate_hug.git.filenames import decode, encode, literal
from opsgate_hug.git.process import KEPT_BYTES, READ_ENVIRONMENT
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.git.times import TimeRange

T = TypeVar("T")
Detail = Literal["none", "files", "lines"]

CACHED_HISTORIES = 16
CACHED_COMMITS = 200_000
CACHED_RESULTS = 16

# A commit starts with two NULs and a slash. No file's name is empty or starts with a slash.
_START = "\0\0/"
_FORMAT = "--format=%x00/%H %ad %aN <%aE>"
_FLAGS: dict[Detail, list[str]] = {
    "none": ["--no-renames"],
    "files": ["--no-renames", "--name-only"],
    "lines": ["--find-renames", "--numstat"],
}

# Prints what the cache key is made of: the refs, and a checksum of the other files that change what git log prints.
_CACHE_KEY_PARTS = r"""
git --git-dir="$1" -c help.autocorrect=0 show-ref --head || [ $? = 1 ] || exit 128
cat "$2/shallow" "$2/info/grafts" .mailmap "$(git --git-dir="$1" config --path mailmap.file)" 2>/dev/null | cksum
"""


class LoggedCommit(NamedTuple):
    """One commit, with as much as the analyses need."""

    id: str
    time: int
    zone: int
    """The author's distance from UTC, in seconds."""
    author: str
    files: tuple[str, ...]
    added: int
    deleted: int


def day_of(commit: LoggedCommit) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(commit.time + commit.zone))


@dataclass
class History:
    commits: list[LoggedCommit] = field(default_factory=list)
    """Newest first."""
    results: dict[Hashable, Any] = field(default_factory=dict)

    def during(self, times: TimeRange) -> list[LoggedCommit]:
        if times.since is None and times.until is None:
            return self.commits
        return [commit for commit in self.commits if times.contains(commit.time)]

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which is cached with this history under `key`."""
        if key not in self.results:
            if len(self.results) >= CACHED_RESULTS:
                self.results.clear()
            self.results[key] = compute()
        return cast(T, self.results[key])


class LogParser:
    """Parses the output of `git log -z`, from chunks that may end anywhere."""

    def __init__(self, detail: Detail) -> None:
        self.commits: list[LoggedCommit] = []
        self._counts_lines = detail == "lines"
        self._rest = bytearray(b"\0")
        self._zones: dict[str, int] = {}

    async def feed(self, chunk: bytes) -> None:
        searched = max(len(self._rest) - len(_START), 0)
        self._rest += chunk
        if (end := self._rest.rfind(_START.encode(), searched)) > 0:
            self._parse(bytes(self._rest[:end]))
            del self._rest[:end]

    def finish(self) -> list[LoggedCommit]:
        self._parse(bytes(self._rest[:-1]))
        return self.commits

    def _parse(self, data: bytes) -> None:
        for record in decode(data).split(_START)[1:]:
            header, _, rest = record.partition("\0\n")
            commit_id, seconds, zone, author = header.split(" ", 3)
            if zone not in self._zones:
                minutes = int(zone[1:-2] or 0) * 60 + int(zone[-2:] or 0)
                self._zones[zone] = minutes * (-60 if zone.startswith("-") else 60)
            files = rest.split("\0") if rest else []
            added, deleted = 0, 0
            if self._counts_lines:
                files, added, deleted = _parse_numstat(files)
            names = tuple(map(sys.intern, files))
            self.commits.append(
                LoggedCommit(commit_id, int(seconds or 0), self._zones[zone], sys.intern(author), names, added, deleted)
            )


def _parse_numstat(fields: list[str]) -> tuple[list[str], int, int]:
    files, added, deleted = [], 0, 0
    remaining = iter(fields)
    for entry in remaining:
        plus, minus, path = entry.split("\t", 2)
        if not path:  # a rename: its old and new names are the next two fields
            next(remaining)
            path = next(remaining)
        files.append(path)
        if plus != "-":
            added, deleted = added + int(plus), deleted + int(minus)
    return files, added, deleted


def log_arguments(detail: Detail) -> list[str]:
    return ["log", "-z", "--date=raw", _FORMAT, "--no-textconv", "--no-ext-diff", *_FLAGS[detail]]


async def read_history(
    repo: Repo, detail: Detail, *, all_refs: bool = False, flags: Sequence[str] = (), file: str | None = None
) -> History:
    """HEAD's history, or that of every branch, remote branch and tag."""
    layout = repo.layout
    done = await repo.machine.shell(
        _CACHE_KEY_PARTS, layout.git_dir, layout.common_dir, cwd=repo.root, env=READ_ENVIRONMENT
    )
    *refs, checksum = decode(done.stdout).split("\n")[:-1]
    wanted = ("HEAD", HEADS, TAGS, "refs/remotes/") if all_refs else ("HEAD",)
    tips = sorted({target for target, _, name in (ref.partition(" ") for ref in refs) if name.startswith(wanted)})
    if not tips:
        return History()
    scope = ["--follow", "--", *literal([file])] if file else ["--"]
    args = [*log_arguments(detail), *flags, "--stdin", *scope]
    key_parts = [layout.common_dir, checksum, *tips, *(ref for ref in refs if " refs/replace/" in ref), *args]
    key = hashlib.sha256(encode("\0".join(key_parts))).hexdigest()
    cache = repo.machine.keep(_history_cache)
    history = cache.pop(key, None)
    if history is None:
        parser, timeout = LogParser(detail), repo.context.limits.job_timeout
        stdin = "\n".join([*tips, ""]).encode()
        # Git flushes after every commit that it writes to a pipe, unless told otherwise.
        env = {"GIT_FLUSH": "0"}
        await repo.git.run(*args, stdin=stdin, env=env, on_stdout=parser.feed, max_bytes=KEPT_BYTES, timeout=timeout)
        history = History(parser.finish())
    cache[key] = history
    while _is_over_limit(cache):
        del cache[next(iter(cache))]
    return history


def _is_over_limit(cache: dict[str, History]) -> bool:
    """A single history always fits, however long it is."""
    total = sum(len(history.commits) for history in cache.values())
    return len(cache) > CACHED_HISTORIES or (len(cache) > 1 and total > CACHED_COMMITS)


def _history_cache(host: Host, executor: Executor) -> dict[str, History]:
    """A host's cache of histories, with the least recently used first."""
    return {}
