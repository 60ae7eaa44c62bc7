"""Commits, as results and as lines of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from opsgate import Offset, Page, Result, Word, together
from opsgate_hug.git.names import Shown, literal
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import window

SHORT = 10
LISTED = 30
LOOKAHEAD = 200
"""How far past a page its history is counted. Counting all of a long one would cost far more than the page."""

ALL_REFS = ("--branches", "--tags", "--remotes")
"""Not --all, which would take in snapshots and stashes."""

FORMAT = ("--format=%H%x00%aN%x00%aE%x00%aI%x00%D%x00%s", "-z", "--decorate=short")
_COLUMNS = 6


class Commit(Result):
    id: str
    author: Shown
    email: Shown
    date: str
    refs: list[Shown]
    subject: Shown
    oneline: bool = Field(False, exclude=True)

    def text(self) -> str:
        refs = f" ({', '.join(self.refs)})" if self.refs else ""
        byline = "" if self.oneline else f" {self.date[:10]} {self.author} |"
        return f"{self.id[:SHORT]}{byline} {self.subject}{refs}"


class LogFilters(Offset):
    limit: int = Field(10, ge=1, le=1000, description="Most rows to return")
    author: Word | None = Field(None, description="Part of a name or address")
    since: Word | None = Field(None, description="2026-01-31, 3d or '2 weeks ago'")
    until: Word | None = None

    async def flags(self, repo: Repo) -> list[str]:
        times = await window(repo, self.since, self.until)
        return [*times.flags(), *([f"--author={self.author}"] if self.author else []), "--regexp-ignore-case"]


def parse_commits(fields: Sequence[str]) -> list[Commit]:
    commits = []
    for start in range(0, len(fields), _COLUMNS):
        commit, author, email, date, refs, subject = fields[start : start + _COLUMNS]
        names = [name for name in refs.split(", ") if name and not name.startswith("refs/")]
        commits.append(Commit(id=commit, author=author, email=email, date=date, refs=names, subject=subject))
    return commits


async def read_commits(repo: Repo, *args: str) -> list[Commit]:
    return parse_commits(await repo.git.fields("log", *FORMAT, *args, "--"))


async def commit_page(
    repo: Repo, args: Sequence[str], file: str | None, offset: int, limit: int, *, follow: bool = True
) -> Page[Commit]:
    most = offset + limit + LOOKAHEAD
    path = await repo.path(file) if file else "."
    # --follow loses track of a folder's history, and takes no --skip.
    is_file = (
        follow and path != "." and not await repo.git.fields("ls-tree", "-dz", "HEAD", *literal([path]), ok=(0, 128))
    )
    scope = [*(["--follow"] if is_file else []), "--", *(literal([path]) if path != "." else [])]
    fields = await repo.git.fields("log", *FORMAT, f"--max-count={most}", "--fixed-strings", *args, *scope)
    total = len(fields) // _COLUMNS
    if total == most:
        repo.context.note(f"Counting stopped at {most}.")
    rows = parse_commits(fields[offset * _COLUMNS : (offset + limit) * _COLUMNS])
    return Page(items=rows, start=offset, total=total)


@dataclass(frozen=True)
class Span:
    """Some commits, of which a plan lists the newest."""

    newest: list[Commit]
    count: int
    unpushed: set[str]

    def lines(self, verb: str, *, mark_pushed: bool = True) -> list[str]:
        pushed = {commit.id for commit in self.newest if mark_pushed} - self.unpushed
        lines = [f"{verb} {c.id[:SHORT]} {c.subject}{' (pushed)' * (c.id in pushed)}" for c in self.newest]
        return lines + [f"{verb} {self.count - len(lines)} older commits"] * (self.count > len(lines))

    def rewrite_warnings(self) -> list[str]:
        pushed = self.count - len(self.unpushed)
        return [f"Already pushed: {pushed} of these commits. Others may have built on them."] * (pushed > 0)


async def span(repo: Repo, *revisions: str) -> Span:
    """The commits that git's range syntax selects: ids, and ids after ^."""
    count, unpushed = await together(
        [
            repo.git.lines("rev-list", "--count", *revisions, "--"),
            repo.git.lines("rev-list", "--not", "--remotes", "--not", *revisions, "--"),
        ]
    )
    return Span(await read_commits(repo, f"--max-count={LISTED}", *revisions), int(count[0]), set(unpushed))


class Head(Result):
    """Where a change left HEAD."""

    branch: Shown | None
    commit: str | None

    def text(self) -> str:
        return f"now: {self.branch or 'detached HEAD'} at {self.commit[:SHORT] if self.commit else 'no commit'}"


async def read_head(repo: Repo) -> Head:
    branch, commit = await together([repo.branch(), repo.head()])
    return Head(branch=branch, commit=commit)
