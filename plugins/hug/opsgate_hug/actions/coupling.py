"""What changes together: analyze.co_changes and deps."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal

from pydantic import Field

from opsgate import InvalidInput, Offset, Result, Word
from opsgate_hug.git.commits import SHORT, read_commits
from opsgate_hug.git.history import Change, read_history
from opsgate_hug.git.names import Shown
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import window
from opsgate_hug.tool import Path, RepoInput, hug

SWEEPING = 200
"""Between all files, a commit that touches more than this makes no pairs: their number grows with its square."""
MAX_COMPARISONS = 20_000_000


class CoChanges(RepoInput, Offset):
    file: Path | None = Field(None, description="Default: every pair of files")
    all: bool = False
    commits: int = Field(100, ge=1, le=10_000_000, description="How many to read")
    since: Word | None = Field(None, description="Read from this time instead")
    threshold: float = Field(0.3, ge=0, le=1)
    top: int = Field(20, ge=1, le=1000)


class Pair(Result):
    file: Shown
    other: Shown
    score: float
    shared: int
    strength: Literal["strong", "moderate", "weak"]


@hug.read("analyze", "co_changes")
async def co_changes(repo: Repo, params: CoChanges) -> list[Pair]:
    """Files that change together with `file`, or with each other.

    The score is their shared commits over the commits of the one that changes less. From 0.6 it is strong, and
    from 0.4 moderate.
    """
    path = await repo.path(params.file) if params.file else None
    times = await window(repo, params.since)
    history = await read_history(repo, "files", flags=[] if params.since else [f"--max-count={params.commits}"])

    def work_out() -> tuple[list[Pair], str]:
        commits = [change.files for change in history.during(times)]
        counts = Counter(chain.from_iterable(commits))
        usable = [files for files in commits if (path in files if path else len(files) <= SWEEPING)]
        scored = (
            (-shared / min(counts[one], counts[other]), -shared, one, other)
            for one, other, shared in _pairs(usable, path)
        )
        best = heapq.nsmallest(params.top, (pair for pair in scored if -pair[0] >= params.threshold))
        rows = [_pair(one, other, -score, -shared) for score, shared, one, other in best]
        if path:
            return rows, "" if usable else f"None of the {len(commits)} commits read has {path}."
        left = len(commits) - len(usable)
        return rows, f"Left out: {left} commits of over {SWEEPING} files." if left else ""

    rows, note = history.answer(("co_changes", path, times, params.threshold, params.top), work_out)
    if note:
        repo.context.note(note)
    return rows


def _pairs(commits: Sequence[tuple[str, ...]], path: str | None) -> Iterator[tuple[str, str, int]]:
    """One file at a time, so that memory does not grow with the number of pairs."""
    holding = defaultdict(list)
    for files in commits:
        for name in [path] if path else files:
            holding[name].append(files)
    for one, its_commits in holding.items():
        for other, shared in Counter(chain.from_iterable(its_commits)).items():
            if other > one or (path and other != one):
                yield one, other, shared


def _pair(file: str, other: str, score: float, shared: int) -> Pair:
    strength: Literal["strong", "moderate", "weak"] = (
        "strong" if score >= 0.6 else "moderate" if score >= 0.4 else "weak"
    )
    return Pair(file=file, other=other, score=round(score, 2), shared=shared, strength=strength)


class Deps(RepoInput, Offset):
    commit: Word = "HEAD"
    all: bool = Field(False, description="The closest pairs among all commits")
    threshold: float = Field(2, ge=1, description="The fewest shared files")
    depth: int = Field(1, ge=1, le=5)
    max_results: int = Field(20, ge=1, le=1000)
    since: Word | None = None


class Related(Result):
    commit: str
    subject: Shown
    related_to: str
    shared: int
    depth: int

    def text(self) -> str:
        return f"{self.commit[:SHORT]} {self.subject} | {self.shared} files shared with {self.related_to[:SHORT]}"


@hug.read("analyze", "deps")
async def deps(repo: Repo, params: Deps) -> list[Related]:
    """Commits on any branch that touch the same files as `commit`, most shared files first.

    A `depth` above 1 goes on from those that it finds.
    """
    start = None if params.all else await repo.resolve(params.commit)
    times, history = await window(repo, params.since), await read_history(repo, "files", all_refs=True)

    def work_out() -> list[tuple[int, Link]]:
        changes = [change for change in history.changes if times.holds(change.time) or change.id == start]
        graph = Graph(changes, params.threshold, params.max_results)
        if start is None:
            return [(1, link) for link in graph.closest_pairs()]
        if (first := next((change for change in changes if change.id == start), None)) is None:
            raise InvalidInput(f"{params.commit} is on no branch or tag.", "Name a commit from repo.log.")
        return graph.around(first, params.depth)

    links = history.answer(("deps", start, times, params.threshold, params.depth, params.max_results), work_out)
    ids = {link[1].id for _, link in links}
    subjects = {commit.id: commit.subject for commit in await read_commits(repo, "--no-walk", *ids)} if ids else {}
    return [
        Related(commit=other.id, subject=subjects[other.id], related_to=one.id, shared=shared, depth=depth)
        for depth, (one, other, shared) in links
    ]


Link = tuple[Change, Change, int]


class Graph:
    """Commits, linked by how many files they share."""

    def __init__(self, changes: Iterable[Change], threshold: float, most: int) -> None:
        self.changes = [change for change in changes if len(change.files) >= threshold]
        self.threshold = threshold
        self.most = most

    def around(self, start: Change, depth: int) -> list[tuple[int, Link]]:
        found: list[tuple[int, Link]] = []
        seen, edge = {start.id}, [start]
        for level in range(1, depth + 1):
            reached = []
            for one in edge:
                links = self._best(link for link in self._links(one) if link[1].id not in seen)
                seen.update(other.id for _, other, _ in links)
                reached += links
            reached = self._best(reached)
            found += [(level, link) for link in reached]
            edge = [other for _, other, _ in reached]
        return found

    def closest_pairs(self) -> list[Link]:
        touching: dict[str, list[int]] = defaultdict(list)
        counts = Counter(chain.from_iterable(change.files for change in self.changes))
        if sum(count * count // 2 for count in counts.values()) > MAX_COMPARISONS:
            raise InvalidInput("There are too many commits to compare each with each.", "Give `since`, or a `commit`.")

        def links() -> Iterator[Link]:
            for number, one in enumerate(self.changes):
                for other, shared in Counter(chain.from_iterable(touching[name] for name in one.files)).items():
                    if shared >= self.threshold:
                        yield self.changes[other], one, shared
                for name in one.files:
                    touching[name].append(number)

        return self._best(links())

    def _links(self, one: Change) -> Iterator[Link]:
        files = set(one.files)
        for other in self.changes:
            if not files.isdisjoint(other.files) and (shared := len(files.intersection(other.files))) >= self.threshold:
                yield one, other, shared

    def _best(self, links: Iterable[Link]) -> list[Link]:
        return heapq.nlargest(self.most, links, key=lambda link: link[2])
