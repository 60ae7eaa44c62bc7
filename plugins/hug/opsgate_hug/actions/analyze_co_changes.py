"""analyze.co_changes: files that change in the same commits."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Literal

from pydantic import Field

from opsgate import Offset, Result, Word
from opsgate_hug.git.file_filters import FileFilter, one_file
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.history import read_history
from opsgate_hug.git.log_pages import require_in_history
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import parse_time_range
from opsgate_hug.tool import Path, RepoInput, hug

MAX_FILES_PER_COMMIT = 200
"""When all pairs are compared, a commit with more files than this is skipped: its pairs grow with the square."""


class CoChangesInput(RepoInput, Offset):
    file: Path | None = Field(None, description="Default: every pair of files")
    all: bool = False
    commits: int = Field(100, ge=1, le=10_000_000, description="How many to read")
    since: Word | None = Field(None, description="Read from this time instead")
    threshold: float = Field(0.3, ge=0, le=1)
    top: int = Field(20, ge=1, le=1000)


class FilePair(Result):
    file: Printable
    other: Printable
    score: float
    shared: int
    strength: Literal["strong", "moderate", "weak"]


@hug.read("analyze", "co_changes")
async def co_changes(repo: Repo, params: CoChangesInput) -> list[FilePair]:
    """Files that change together with `file`, or with each other.

    The score is their shared commits over the commits of the one that changes less. From 0.6 it is strong, and
    from 0.4 moderate.
    """
    path = await one_file(repo, params.file) if params.file else None
    times = await parse_time_range(repo, params.since)
    history = await read_history(repo, "files", flags=[] if params.since else [f"--max-count={params.commits}"])

    def compute() -> tuple[list[FilePair], str]:
        file_lists = [commit.files for commit in history.during(times)]
        counts = Counter(chain.from_iterable(file_lists))
        if path:
            usable = [files for files in file_lists if path in files]
        else:
            usable = [files for files in file_lists if len(files) <= MAX_FILES_PER_COMMIT]
        # The numbers are negated, so that the highest score sorts first while ties sort by name.
        scored = (
            (-shared / min(counts[one], counts[other]), -shared, one, other)
            for one, other, shared in _pairs(usable, path)
        )
        best = heapq.nsmallest(params.top, (pair for pair in scored if -pair[0] >= params.threshold))
        rows = [_pair(one, other, -score, -shared) for score, shared, one, other in best]
        if path:
            return rows, "" if usable else f"None of the {len(file_lists)} commits read has {path}."
        left = len(file_lists) - len(usable)
        return rows, f"Left out: {left} commits of over {MAX_FILES_PER_COMMIT} files." if left else ""

    rows, note = history.cached(("co_changes", path, times, params.threshold, params.top), compute)
    if path and note:
        await require_in_history(repo, FileFilter(path), ["--ignore-missing", "HEAD"])
    if note:
        repo.context.note(note)
    return rows


def _pairs(file_lists: Sequence[tuple[str, ...]], path: str | None) -> Iterator[tuple[str, str, int]]:
    """Each pair of files, and how many commits they share. They are counted a file at a time, to save memory."""
    by_file = defaultdict(list)
    for files in file_lists:
        for name in [path] if path else files:
            by_file[name].append(files)
    for one, its_file_lists in by_file.items():
        for other, shared in Counter(chain.from_iterable(its_file_lists)).items():
            if other > one or (path and other != one):
                yield one, other, shared


def _pair(file: str, other: str, score: float, shared: int) -> FilePair:
    strength: Literal["strong", "moderate", "weak"]
    if score >= 0.6:
        strength = "strong"
    elif score >= 0.4:
        strength = "moderate"
    else:
        strength = "weak"
    return FilePair(file=file, other=other, score=round(score, 2), shared=shared, strength=strength)
