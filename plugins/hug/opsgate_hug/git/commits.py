"""Commits, as results and as lines of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from opsgate import Offset, Result, Word, together
from opsgate_hug.git.filenames import Printable, encode
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import parse_time_range

SHORT = 10
LISTED_COMMITS = 30

ALL_REFS = ("--branches", "--tags", "--remotes")
"""Not --all, which would take in snapshots and stashes."""

FORMAT = ("--format=%H%x00%aN%x00%aE%x00%aI%x00%D%x00%s", "-z", "--decorate=short")
COLUMNS = 6


class Commit(Result):
    id: str
    author: Printable
    email: Printable
    date: str
    refs: list[Printable]
    subject: Printable
    oneline: bool = Field(False, exclude=True)

    def text(self) -> str:
        refs = f" ({', '.join(self.refs)})" if self.refs else ""
        byline = "" if self.oneline else f" {self.date[:10]} {self.author} |"
        return f"{self.id[:SHORT]}{byline} {self.subject}{refs}"


class LogFiltersInput(Offset):
    limit: int = Field(10, ge=1, le=1000, description="Most rows to return")
    author: Word | None = Field(None, description="Part of a name or address")
    since: Word | None = Field(None, description="2026-01-31, 3d or '2 weeks ago'")
    until: Word | None = None

    async def flags(self, repo: Repo) -> list[str]:
        times = await parse_time_range(repo, self.since, self.until)
        author = [f"--author={self.author}"] if self.author else []
        return [*times.flags(), *author, "--regexp-ignore-case"]


def first_line(message: str) -> str:
    return message.strip().splitlines()[0]


def message_file(message: str | None) -> bytes:
    """For `git commit --file`, which unlike `--message` leaves the last line unended if commit.cleanup is verbatim."""
    return encode(message.removesuffix("\n") + "\n") if message else b""


def parse_commits(fields: Sequence[str]) -> list[Commit]:
    commits = []
    for start in range(0, len(fields), COLUMNS):
        commit, author, email, date, refs, subject = fields[start : start + COLUMNS]
        names = [name for name in refs.split(", ") if name and not name.startswith("refs/")]
        commits.append(Commit(id=commit, author=author, email=email, date=date, refs=names, subject=subject))
    return commits


async def read_commits(repo: Repo, *args: str) -> list[Commit]:
    return parse_commits(await repo.git.fields("log", *FORMAT, *args, "--"))


@dataclass(frozen=True)
class CommitRange:
    """The commits of a revision range: how many there are, the newest few, and which are on no remote."""

    newest: list[Commit]
    count: int
    unpushed: set[str]

    def effects(self, verb: str, *, mark_pushed: bool = True) -> list[str]:
        """A plan's lines: one for each of the newest commits, and one that counts the rest."""
        lines = []
        for commit in self.newest:
            mark = " (pushed)" if mark_pushed and commit.id not in self.unpushed else ""
            lines.append(f"{verb} {commit.id[:SHORT]} {commit.subject}{mark}")
        if self.count > len(self.newest):
            lines.append(f"{verb} {self.count - len(self.newest)} older commits")
        return lines

    def rewrite_warnings(self) -> list[str]:
        return pushed_warnings(self.count - len(self.unpushed))


def pushed_warnings(count: int) -> list[str]:
    """For a change that rewrites this many commits that a remote has."""
    return [f"Already pushed: {count} of these commits. Others may have built on them."] if count > 0 else []


async def read_range(repo: Repo, *revisions: str) -> CommitRange:
    """The commits that `git rev-list REVISIONS` selects, such as `B ^A` for those in B that A lacks."""
    newest, count, unpushed = await together(
        [
            repo.git.fields("log", *FORMAT, f"--max-count={LISTED_COMMITS}", *revisions, "--"),
            repo.git.lines("rev-list", "--count", *revisions, "--"),
            repo.git.lines("rev-list", "--not", "--remotes", "--not", *revisions, "--"),
        ]
    )
    return CommitRange(parse_commits(newest), int(count[0]), set(unpushed))


async def is_root_commit(repo: Repo, commit: str) -> bool:
    """Read from the object itself, since a shallow clone's oldest commit only seems to have no parent."""
    return "\nparent " not in (await repo.git.text("cat-file", "commit", commit)).partition("\n\n")[0]


class Head(Result):
    """Where a change left HEAD."""

    branch: Printable | None
    commit: str | None

    def text(self) -> str:
        return f"now: {self.branch or 'detached HEAD'} at {self.commit[:SHORT] if self.commit else 'no commit'}"


async def read_head(repo: Repo) -> Head:
    await repo.machine.read_ahead(repo.branch(), repo.head())  # the undo's fingerprint needs HEAD too
    return Head(branch=await repo.branch(), commit=await repo.head())
