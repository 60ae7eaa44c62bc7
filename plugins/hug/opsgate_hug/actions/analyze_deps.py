"""analyze.deps: commits that touch the same files."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic import Field

from opsgate import InvalidInput, Offset, Result, Word
from opsgate_hug.git.commits import SHORT, read_commits
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.history import LoggedCommit, read_history
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import parse_time_range
from opsgate_hug.tool import RepoInput, hug

MAX_COMPARISONS = 20_000_000


class DepsInput(RepoInput, Offset):
    commit: Word = "HEAD"
    all: bool = Field(False, description="The closest pairs among all commits")
    threshold: float = Field(2, ge=1, description="The fewest shared files")
    depth: int = Field(1, ge=1, le=5)
    max_results: int = Field(20, ge=1, le=1000)
    since: Word | None = None


class RelatedCommit(Result):
    commit: str
    subject: Printable
    related_to: str
    shared: int
    depth: int

    def text(self) -> str:
        return f"{self.commit[:SHORT]} {self.subject} | {self.shared} files shared with {self.related_to[:SHORT]}"


@hug.read("analyze", "deps")
async def deps(repo: Repo, params: DepsInput) -> list[RelatedCommit]:
    """Commits on any branch that touch the same files as `commit`, most shared files first.

    A `depth` above 1 goes on from those that it finds.
    """
    start = None if params.all else await repo.resolve(params.commit)
    times = await parse_time_range(repo, params.since)
    history = await read_history(repo, "files", all_refs=True)

    def compute() -> list[tuple[int, Link]]:
        commits = [commit for commit in history.commits if times.contains(commit.time) or commit.id == start]
        graph = CommitGraph(commits, params.threshold, params.max_results)
        if start is None:
            return [(1, link) for link in graph.closest_pairs()]
        if (first := next((commit for commit in commits if commit.id == start), None)) is None:
            raise InvalidInput(f"{params.commit} is on no branch or tag.", "Name a commit from repo.log.")
        return graph.around(first, params.depth)

    links = history.cached(("deps", start, times, params.threshold, params.depth, params.max_results), compute)
    ids = {link[1].id for _, link in links}
    subjects = {commit.id: commit.subject for commit in await read_commits(repo, "--no-walk", *ids)} if ids else {}
    return [
        RelatedCommit(commit=other.id, subject=subjects[other.id], related_to=one.id, shared=shared, depth=depth)
        for depth, (one, other, shared) in links
    ]


Link = tuple[LoggedCommit, LoggedCommit, int]
"""Two commits, and how many files they share."""


class CommitGraph:
    """Commits, linked by how many files they share."""

    def __init__(self, commits: Iterable[LoggedCommit], threshold: float, most: int) -> None:
        self.commits = [commit for commit in commits if len(commit.files) >= threshold]
        self.threshold = threshold
        self.most = most

    def around(self, start: LoggedCommit, depth: int) -> list[tuple[int, Link]]:
        """A breadth-first search from `start`. Each link comes with the depth at which it was found."""
        found: list[tuple[int, Link]] = []
        seen, frontier = {start.id}, [start]
        for level in range(1, depth + 1):
            reached = []
            for one in frontier:
                links = self._best(link for link in self._links(one) if link[1].id not in seen)
                seen.update(other.id for _, other, _ in links)
                reached += links
            reached = self._best(reached)
            found += [(level, link) for link in reached]
            frontier = [other for _, other, _ in reached]
        return found

    def closest_pairs(self) -> list[Link]:
        touching: dict[str, list[int]] = defaultdict(list)
        counts = Counter(chain.from_iterable(commit.files for commit in self.commits))
        if sum(count * count // 2 for count in counts.values()) > MAX_COMPARISONS:
            raise InvalidInput("There are too many commits to compare each with each.", "Give `since`, or a `commit`.")

        def links() -> Iterator[Link]:
            for number, one in enumerate(self.commits):
                for other, shared in Counter(chain.from_iterable(touching[name] for name in one.files)).items():
                    if shared >= self.threshold:
                        yield self.commits[other], one, shared
                for name in one.files:
                    touching[name].append(number)

        return self._best(links())

    def _links(self, one: LoggedCommit) -> Iterator[Link]:
        files = set(one.files)
        for other in self.commits:
            if not files.isdisjoint(other.files) and (shared := len(files.intersection(other.files))) >= self.threshold:
                yield one, other, shared

    def _best(self, links: Iterable[Link]) -> list[Link]:
        return heapq.nlargest(self.most, links, key=lambda link: link[2])
