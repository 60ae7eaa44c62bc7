"""How often each line of a file has changed, from one pass over its patches instead of a `git log -L` per line."""

import re
from itertools import groupby

from opsgate import Result
from opsgate_hug.git.diffs import PLAIN
from opsgate_hug.git.filenames import literal
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import TimeRange

HOT = 3
_MARKS = re.compile(rb"^(?:commit (\d+)$|@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@)", re.MULTILINE)


class HotLines(Result):
    start: int
    end: int
    changes: int


async def hot_lines(repo: Repo, path: str, times: TimeRange) -> list[HotLines]:
    """The runs of lines that changed most often, most changes first. A line inherits the count of one it replaces."""
    # For each commit: whether it is in the time range, and its hunks as (lines removed, first line, lines added).
    commits: list[tuple[bool, list[tuple[int, int, int]]]] = []
    rest = bytearray()

    async def feed(chunk: bytes) -> None:
        rest.extend(chunk)
        if b"\n" in chunk:
            end = rest.rfind(b"\n") + 1
            for time, removed, start, added in _MARKS.findall(rest, 0, end):
                if time:
                    commits.append((times.contains(int(time)), []))
                else:
                    commits[-1][1].append((int(removed or 1), int(start), int(added or 1)))
            del rest[:end]

    flags = [*PLAIN, "--format=commit %at", "--first-parent", "-m", "--follow", "--unified=0", "--inter-hunk-context=0"]
    timeout = repo.context.limits.job_timeout
    await repo.git.run("log", *flags, "HEAD", "--", *literal([path]), on_stdout=feed, max_bytes=2**16, timeout=timeout)
    counts: list[int] = []
    for is_counted, hunks in reversed(commits):
        for removed, start, added in hunks:
            at = start - 1 if added else start  # a pure deletion names the line before it
            old = counts[at : at + removed] + [0] * added
            step = 1 if is_counted else 0
            counts[at : at + removed] = [count + step for count in old[:added]]
    runs, line = [], 1
    for changes, group in groupby(counts):
        length = len(list(group))
        if changes >= HOT:
            runs.append(HotLines(start=line, end=line + length - 1, changes=changes))
        line += length
    return sorted(runs, key=lambda run: -run.changes)
