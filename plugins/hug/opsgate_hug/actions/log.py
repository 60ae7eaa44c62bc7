"""Reading history: repo.log, search and reflog."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field, model_validator

from opsgate import Page, Paged, Result, Word
from opsgate_hug.git.commits import ALL_REFS, FORMAT, SHORT, Commit, LogFiltersInput, commit_page, parse_commits
from opsgate_hug.git.filenames import Printable, first_few, literal
from opsgate_hug.git.repo import Repo
from opsgate_hug.tool import Path, RepoInput, hug

Query = Annotated[str, Field(min_length=1, max_length=4096)]


class RevisionsInput(RepoInput, LogFiltersInput):
    revision: Word | None = Field(None, description="A commit, or for log and search a range A..B")
    file: Path | None = None
    all: bool = Field(False, description="Every branch and tag")

    async def revisions(self, repo: Repo) -> list[str]:
        """The revision arguments for `git log`. There are none if HEAD has no commit and `all` is not set."""
        if self.revision is None:
            head = await repo.head()
            revisions = [head] if head else []
            if self.all:
                revisions += ALL_REFS
            return revisions
        dots = "..." if "..." in self.revision else ".."
        return [dots.join([await repo.resolve(end or "HEAD") for end in self.revision.split(dots, 1)])]


class LogInput(RevisionsInput):
    count: int | None = Field(None, ge=1, le=1000, description="The same as limit")
    search: Query | None = Field(None, description="Text in the message")
    oneline: bool = False

    @model_validator(mode="after")
    def _count_is_limit(self) -> "LogInput":
        self.limit = self.count or self.limit
        return self


@hug.read("repo", "log")
async def log(repo: Repo, params: LogInput) -> Page[Commit]:
    """Commits, newest first (git log).

    `file` follows renames. `search` and `author` are plain text, in any case. repo.show gives one commit whole.
    """
    if not (revisions := await params.revisions(repo)):
        return Page(items=[])
    flags = await params.flags(repo)
    if params.search:
        flags.append(f"--grep={params.search}")
    page = await commit_page(repo, [*flags, *revisions], params.file, params.offset, params.limit)
    for commit in page.items:
        commit.oneline = params.oneline
    return page


class SearchInput(RevisionsInput):
    query: Query
    mode: Literal["message", "code", "regex"] = "message"


class MatchingCommit(Commit):
    files: list[Printable]

    def text(self) -> str:
        return f"{super().text()} [{first_few(self.files, 5)}]"


@hug.read("repo", "search")
async def search(repo: Repo, params: SearchInput) -> Page[Commit] | list[MatchingCommit]:
    """Find commits by their message, or by code that they added or removed.

    `mode=code` finds those that changed how often the text occurs (git log -S), and `mode=regex` those with a
    changed line that matches an extended regular expression (-G). Both name the files.
    """
    if not (revisions := await params.revisions(repo)):
        return Page(items=[])
    args = [*await params.flags(repo), *revisions]
    if params.mode == "message":
        return await commit_page(repo, [f"--grep={params.query}", *args], params.file, params.offset, params.limit)
    pickaxe = f"-S{params.query}" if params.mode == "code" else f"-G{params.query}"
    paths = literal([await repo.path(params.file)]) if params.file else []
    flags = ["--no-textconv", "--no-ext-diff", "--no-renames", "--fixed-strings", "--name-only", pickaxe]
    # Each commit starts with a NUL and a slash, which cannot be mistaken for the start of a file's name.
    marked = [FORMAT[0].replace("=", "=%x00/", 1), *FORMAT[1:]]
    text = await repo.git.text("log", *marked, *flags, *args, "--", *paths, timeout=repo.context.limits.job_timeout)
    matches = []
    for record in f"\0{text}".split("\0\0/")[1:]:
        fields = record.split("\0")
        names = list(filter(None, "\0".join(fields[6:]).removeprefix("\n").split("\0")))
        hidden = set(await repo.protected(names))  # a match would reveal what a protected file holds
        if files := [name for name in names if name not in hidden]:
            matches.append(MatchingCommit(**dict(parse_commits(fields[:6])[0]), files=files))
    return matches


class ReflogInput(RepoInput, Paged):
    branch: Word | None = None


class ReflogEntry(Result):
    ref: Printable
    id: str
    at: datetime
    action: Printable

    def text(self) -> str:
        return f"{self.ref} {self.id[:SHORT]} {self.at:%Y-%m-%dT%H:%MZ} {self.action}"


@hug.read("repo", "reflog")
async def reflog(repo: Repo, params: ReflogInput) -> Page[ReflogEntry]:
    """Where HEAD or a branch has been, newest first. Use it to find a commit that seems lost."""
    name = params.branch or "HEAD"
    if params.branch:
        await repo.resolve(params.branch)
    elif not await repo.head():
        return Page(items=[])
    lines = await repo.git.lines("log", "--walk-reflogs", "--date=unix", "--format=%H %gd %gs", name, "--")
    rows = []
    for number, line in enumerate(lines[params.offset :][: params.limit], params.offset):
        commit, selector, action = line.split(" ", 2)
        at = datetime.fromtimestamp(int(selector.rpartition("{")[2][:-1]), UTC)
        rows.append(ReflogEntry(ref=f"{name}@{{{number}}}", id=commit, at=at, action=action))
    return Page(items=rows, start=params.offset, total=len(lines))
