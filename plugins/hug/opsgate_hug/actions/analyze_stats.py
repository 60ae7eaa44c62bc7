"""analyze.stats, for a file, an author, a branch or the whole repository."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from pydantic import Field, model_validator

from opsgate import NotFound, Result, Word
from opsgate_hug.actions.analyze_expert import FileCount, busiest_files, by_author
from opsgate_hug.git.diffs import read_changes
from opsgate_hug.git.file_filters import one_file
from opsgate_hug.git.filenames import Printable, printable
from opsgate_hug.git.history import LoggedCommit, day_of, read_history
from opsgate_hug.git.hot_lines import HotLines, hot_lines
from opsgate_hug.git.repo import HEADS, Repo, never_committed
from opsgate_hug.git.times import TimeRange, parse_time_range
from opsgate_hug.tool import Path, RepoInput, hug


class StatsInput(RepoInput):
    file: Path | None = None
    author: Word | None = Field(None, description="Part of a name or address")
    branch: Word | None = None
    all: bool = Field(False, description="Every branch")
    base: Word | None = None
    since: Word | None = None
    until: Word | None = None
    top: int = Field(10, ge=1, le=1000)

    @model_validator(mode="after")
    def _one_subject(self) -> "StatsInput":
        if sum(map(bool, (self.file, self.author, self.branch, self.all))) > 1:
            raise ValueError("give only one of file, author, branch and all")
        return self


class AuthorCount(Result):
    author: Printable
    commits: int


class Stats(Result):
    commits: int
    first: str | None
    last: str | None
    authors: int
    top_authors: list[AuthorCount]


class LineStats(Stats):
    added: int
    deleted: int
    net: int


class FileStats(LineStats):
    hot_lines: list[HotLines]


class AuthorStats(LineStats):
    files: int
    top_files: list[FileCount]


class BranchStats(Result):
    branch: Printable
    base: str
    ahead: int
    behind: int
    merged: bool
    authors: list[Printable]
    files: int
    added: int
    deleted: int


@hug.read("analyze", "stats")
async def stats(repo: Repo, params: StatsInput) -> Stats | BranchStats | list[BranchStats]:
    """Totals for the repository, or for one `file`, `author` or `branch`.

    A file's hot lines are those changed three times or more. A branch, or `all` of them, is measured from where
    it left `base`, which by default is main, master or origin/HEAD.
    """
    if params.branch or params.all or params.base:
        base = params.base or await _default_base(repo)
        if not params.all:
            return await _branch_stats(repo, params.branch or "HEAD", base)
        return [await _branch_stats(repo, ref, base) for ref in await repo.refs(HEADS) if ref != HEADS + base]
    times = await parse_time_range(repo, params.since, params.until)
    if params.file:
        return await _file_stats(repo, await one_file(repo, params.file), times, params.top)
    if author := params.author:
        flags = ["--fixed-strings", "--regexp-ignore-case", "--use-mailmap", f"--author={author}"]
        history = await read_history(repo, "lines", all_refs=True, flags=flags)
        return history.cached(
            ("author", times, params.top), lambda: _author_stats(history.during(times), author, params.top)
        )
    history = await read_history(repo, "none", all_refs=True)
    return history.cached(("stats", times, params.top), lambda: _totals(history.during(times), params.top))


def _totals(commits: Sequence[LoggedCommit], top: int) -> Stats:
    authors = Counter(commit.author for commit in commits)
    first = min(commits, key=lambda commit: commit.time, default=None)
    last = max(commits, key=lambda commit: commit.time, default=None)
    return Stats(
        commits=len(commits),
        first=day_of(first) if first else None,
        last=day_of(last) if last else None,
        authors=len(authors),
        top_authors=[AuthorCount(author=author, commits=count) for author, count in authors.most_common(top)],
    )


def _line_stats(commits: Sequence[LoggedCommit], top: int) -> LineStats:
    added, deleted = sum(commit.added for commit in commits), sum(commit.deleted for commit in commits)
    return LineStats(**dict(_totals(commits, top)), added=added, deleted=deleted, net=added - deleted)


def _author_stats(commits: Sequence[LoggedCommit], author: str, top: int) -> AuthorStats:
    commits = by_author(commits, author)
    files = set(chain.from_iterable(commit.files for commit in commits))
    return AuthorStats(**dict(_line_stats(commits, top)), files=len(files), top_files=busiest_files(commits, 5))


async def _file_stats(repo: Repo, path: str, times: TimeRange, top: int) -> FileStats:
    history = await read_history(repo, "lines", file=path)
    if not history.commits:
        raise never_committed(path)
    if ("hot", times) not in history.results:
        history.results["hot", times] = await hot_lines(repo, path, times)
    return FileStats(**dict(_line_stats(history.during(times), top)), hot_lines=history.results["hot", times][:top])


async def _default_base(repo: Repo) -> str:
    for name in ("main", "master", "origin/HEAD"):
        if await repo.find(name):
            return name
    raise NotFound("There is no main, master or origin/HEAD to compare with.", "Name one as `base`.")


async def _branch_stats(repo: Repo, name: str, base: str) -> BranchStats:
    tip, trunk = await repo.resolve(printable(name)), await repo.resolve(base)
    authors = await repo.git.lines("log", "--format=%aN", tip, f"^{trunk}", "--")
    files = (await read_changes(repo, [await repo.merge_base(tip, trunk) or repo.empty_tree, tip])).values()
    return BranchStats(
        branch=name.removeprefix(HEADS),
        base=base,
        ahead=len(authors),
        behind=int(await repo.git.text("rev-list", "--count", trunk, f"^{tip}", "--")),
        merged=not authors,
        authors=[author for author, _ in Counter(authors).most_common()],
        files=len(files),
        added=sum(file.added or 0 for file in files),
        deleted=sum(file.deleted or 0 for file in files),
    )
