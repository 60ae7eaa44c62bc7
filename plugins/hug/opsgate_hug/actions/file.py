"""One file: read, history, blame and contributors."""

from collections import Counter
from datetime import UTC, datetime

from pydantic import Field

from opsgate import InvalidInput, NotFound, Offset, Page, Paged, Result, TextPage, Word
from opsgate_hug.git.commits import SHORT, Commit, LogFiltersInput
from opsgate_hug.git.file_filters import file_filter, one_file
from opsgate_hug.git.filenames import Printable, literal
from opsgate_hug.git.log_pages import commit_page, require_in_history
from opsgate_hug.git.masking import mask_whole
from opsgate_hug.git.repo import Repo, never_committed
from opsgate_hug.tool import Path, RepoInput, hug

MAX_BYTES = 16 * 2**20
MAX_HUNK_LINES = 40


class FileAtRevisionInput(RepoInput):
    file: Path
    revision: Word = "HEAD"

    async def locate(self, repo: Repo) -> tuple[str, str]:
        """The commit and the path, for an action that shows what the file holds."""
        commit = await repo.resolve(self.revision)
        path = await one_file(repo, self.file, commit)
        await repo.refuse_protected([path])
        entries = await repo.git.fields("ls-tree", "-z", "--long", commit, "--", *literal([path]))
        if not entries:
            raise NotFound(f"{self.revision} has no file {path}.", "file.history shows the commits that do.")
        _, kind, _, size = entries[0].partition("\t")[0].split()
        if kind != "blob" or path == ".":
            raise InvalidInput(f"{path} is a folder or a submodule.", "Name a file.")
        if size.isdecimal() and int(size) > MAX_BYTES:
            raise InvalidInput(f"{path} has {size} bytes.", f"This action takes up to {MAX_BYTES // 2**20} MiB.")
        return commit, path


async def _masked_text(repo: Repo, path: str, data: bytes) -> str:
    if b"\0" in data[:8000]:  # git's own test
        raise InvalidInput(f"{path} is a binary file of {len(data)} bytes.", "w.get can bring it back as a file.")
    return (await mask_whole(repo.context, data.decode(errors="replace"))).text


async def _masked_blob(repo: Repo, commit: str, path: str) -> str:
    return await _masked_text(repo, path, (await repo.git.run("cat-file", "blob", f"{commit}:{path}")).stdout)


class ReadFileInput(FileAtRevisionInput, Offset):
    working: bool = Field(False, description="The file as it is now")


@hug.read("file", "read")
async def read(repo: Repo, params: ReadFileInput) -> TextPage:
    """A file's text at a revision (git show REV:FILE), or with `working` as it is on disk."""
    if not params.working:
        commit, path = await params.locate(repo)
        return TextPage(content=await _masked_blob(repo, commit, path))
    repo.require_work_tree()
    path = await one_file(repo, params.file)
    data = await repo.machine.read_file(await repo.machine.confine(f"{repo.root}/{path}"), max_bytes=MAX_BYTES)
    if data is None:
        raise NotFound(f"There is no file {path}.", "repo.status lists deleted files.")
    return TextPage(content=await _masked_text(repo, path, data))


class FileHistoryInput(FileAtRevisionInput, LogFiltersInput):
    pass


@hug.read("file", "history")
async def history(repo: Repo, params: FileHistoryInput) -> Page[Commit]:
    """The commits that changed a file, through its renames (git log --follow)."""
    flags, commit = await params.flags(repo), await repo.resolve(params.revision)
    files = await file_filter(repo, params.file, [commit])
    page = await commit_page(repo, [*flags, commit], files, params.offset, params.limit)
    if not (page.total or params.author or params.since or params.until):
        raise never_committed(params.file)
    if not page.total:
        await require_in_history(repo, files, [commit])
    return page


class BlameInput(FileAtRevisionInput, Offset):
    limit: int = Field(100, ge=1, le=1000, description="Most rows to return")
    line: int = Field(1, ge=1, le=2**31 - 1, description="The first line")


class BlameHunk(Result):
    """Neighbouring lines that one commit wrote."""

    line: int
    commit: str
    author: Printable
    date: str
    content: str

    def text(self) -> str:
        lines = (f"{number}| {text}" for number, text in enumerate(self.content.split("\n"), self.line))
        return "\n".join([f"{self.commit[:SHORT]} {self.date[:10]} {self.author}", *lines])


@hug.read("file", "blame")
async def blame(repo: Repo, params: BlameInput) -> list[BlameHunk]:
    """Who last changed each run of lines, past white space, moves and copies (git blame -w -C -C -C)."""
    commit, path = await params.locate(repo)
    if not (text := await _masked_blob(repo, commit, path)):
        return []
    flags = ["--porcelain", "--no-textconv", "--no-ignore-revs-file", "-w", "-C", "-C", "-C", f"-L{params.line},"]
    lines = await repo.git.lines("blame", *flags, commit, "--", path, timeout=repo.context.limits.job_timeout)
    return parse_blame(lines, text.split("\n"))


def parse_blame(lines: list[str], shown: list[str]) -> list[BlameHunk]:
    """Each line has a header, then facts about its commit if that is new, then its text after a tab.

    That text is replaced by the same line of `shown`, the masked file.
    """
    hunks: list[BlameHunk] = []
    facts: dict[str, dict[str, str]] = {}
    commit, number = "", 0
    for line in lines:
        if not commit:
            commit, number = line.split()[0], int(line.split()[2])
        elif not line.startswith("\t"):
            name, _, value = line.partition(" ")
            facts.setdefault(commit, {})[name] = value
        else:
            content = shown[number - 1]
            if hunks and hunks[-1].commit == commit and number - hunks[-1].line < MAX_HUNK_LINES:
                hunks[-1].content += f"\n{content}"
            else:
                date = datetime.fromtimestamp(int(facts[commit]["author-time"]), UTC).isoformat()
                hunks.append(
                    BlameHunk(line=number, commit=commit, author=facts[commit]["author"], date=date, content=content)
                )
            commit = ""
    return hunks


class ContributorsInput(FileAtRevisionInput, Paged):
    pass


class Contributor(Result):
    author: Printable
    email: Printable
    commits: int
    last: str


@hug.read("file", "contributors")
async def contributors(repo: Repo, params: ContributorsInput) -> list[Contributor]:
    """Who has changed a file, through its renames, most commits first."""
    commit = await repo.resolve(params.revision)
    files = await file_filter(repo, params.file, [commit])
    scope = ["--", *files.pathspecs] if files.is_pattern else ["--follow", "--", *literal([files.path])]
    rows = [line.split("\0") for line in await repo.git.lines("log", "--format=%aN%x00%aE%x00%as", commit, *scope)]
    if not rows:
        raise never_committed(params.file)
    last = {(author, email): date for author, email, date in sorted(rows, key=lambda row: row[2])}
    return [
        Contributor(author=author, email=email, commits=count, last=last[author, email])
        for (author, email), count in Counter((author, email) for author, email, _ in rows).most_common()
    ]
