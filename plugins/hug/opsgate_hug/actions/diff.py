"""Reading differences: repo.diff and show, h.files and steps."""

from functools import partial
from typing import ClassVar

from pydantic import Field, model_validator

from opsgate import NotFound, Offset, Result, Word
from opsgate_hug.git.commits import SHORT, Commit, read_commits
from opsgate_hug.git.diffs import STAGED, UNSTAGED, Diff, read_diff
from opsgate_hug.git.file_filters import one_file
from opsgate_hug.git.filenames import literal, printable
from opsgate_hug.git.repo import Repo, never_committed
from opsgate_hug.git.revisions import Revisions
from opsgate_hug.targets import oldest_since
from opsgate_hug.tool import Path, RepoInput, hug


class DiffInput(RepoInput, Offset):
    file: Path | None = None
    stat: bool = Field(False, description="Only the files and line counts")


class RepoDiffInput(DiffInput):
    staged: bool = False
    commit1: Word | None = Field(None, description="A commit, or a range: main...topic is what topic changed")
    commit2: Word | None = None
    revision: Word | None = Field(None, description="The same as commit1")

    @model_validator(mode="after")
    def _has_two_sides(self) -> "RepoDiffInput":
        if self.revision and self.commit1:
            raise ValueError("give revision or commit1, not both")
        self.commit1 = self.commit1 or self.revision
        if self.commit2 and (self.staged or not self.commit1):
            raise ValueError("commit2 needs commit1, and cannot go with staged")
        if ".." in (self.commit1 or "") and (self.commit2 or self.staged):
            raise ValueError("a range has both sides, so it cannot go with commit2 or staged")
        return self


@hug.read("repo", "diff")
async def diff(repo: Repo, params: RepoDiffInput) -> Diff:
    """Changed files with line counts, then the patch (git diff).

    With no commit: the unstaged and the staged changes, or only the `staged` ones. Their hunks have ids, which
    w.stage, unstage, commit and discard take. `commit1` alone is compared with the working files, or with `staged`
    the index. `main...topic` is what topic has changed since it left main. Untracked files are not shown. Page
    with `offset`, or narrow with `file`, which may be a pattern.
    """
    read = partial(read_diff, repo, file=params.file, patch=not params.stat)
    if not params.commit1:
        repo.require_work_tree()
        return await read({"staged": STAGED} if params.staged else {"unstaged": UNSTAGED, "staged": STAGED})
    given = f"{params.commit1}..{params.commit2}" if params.commit2 else params.commit1
    if ".." not in given:
        await repo.machine.read_ahead(repo.find(given), repo.head())
    ends = await Revisions.resolve(repo, given)
    if ends.dots == "...":
        return await read(await _from_merge_base(repo, ends))
    if not ends.dots:
        repo.require_work_tree()
    title = "staged" if params.staged else f"{ends.names[0]} to {ends.names[1] if ends.dots else 'working files'}"
    sides = [*STAGED, *ends.commits] if params.staged else ends.commits
    await _note_divergence(repo, ends)
    return await read({title: sides})


async def _from_merge_base(repo: Repo, ends: Revisions) -> dict[str, list[str]]:
    trunk, topic = ends.names
    if base := await repo.merge_base(*ends.commits):
        return {f"{topic} since it left {trunk} at {base[:SHORT]}": [base, ends.commits[1]]}
    raise NotFound(
        f"{trunk} and {topic} have no merge base. A shallow clone may lack it.", f"{trunk}..{topic} compares the tips."
    )


async def _note_divergence(repo: Repo, ends: Revisions) -> None:
    one, other = ends.names if ends.dots else [*ends.names, "HEAD"]
    commits = ends.commits if ends.dots else [*ends.commits, *filter(None, [await repo.head()])]
    if len(commits) == 2 and (base := await repo.merge_base(*commits)) and base not in commits:
        repo.context.note(
            f"{one} and {other} have diverged, from the merge base {base[:SHORT]}, so this has the changes of both. "
            f"For only those of {other}, give commit1={one}...{other}."
        )


class ShowInput(DiffInput):
    commit: Word = "HEAD"


class CommitDiff(Diff):
    json_only: ClassVar = (*Diff.json_only, "commit", "parents")

    commit: Commit
    parents: list[str]


@hug.read("repo", "show")
async def show(repo: Repo, params: ShowInput) -> CommitDiff:
    """One commit: its whole message, its files and its patch (git show). A merge is compared with its first parent."""
    [commit] = await read_commits(repo, "-1", await repo.resolve(params.commit))
    parent_ids, _, body = (await repo.git.text("log", "-1", "--format=%P%n%b", commit.id, "--")).partition("\n")
    parents = parent_ids.split()
    merge = f"merge of {', '.join(parent[:SHORT] for parent in parents)}" if len(parents) > 1 else ""
    header = f"{commit.id} {commit.date} {commit.author} <{commit.email}>"
    lead = "\n".join(filter(None, [header, merge, commit.subject, printable(body).strip()])) + "\n\n"
    sides = [parents[0] if parents else repo.empty_tree, commit.id]
    found = await read_diff(repo, {"changed": sides}, params.file, patch=not params.stat, lead=lead)
    return CommitDiff(**dict(found), commit=commit, parents=parents)


class ListFilesInput(RepoInput, Offset):
    upstream: bool = False
    temporal: Word | None = Field(None, description="Since this time. 'Ago' counts from HEAD")
    commit: Word | None = None
    count: int = Field(1, ge=1, le=1_000_000)
    show_patch: bool = False


@hug.read("h", "files")
async def files(repo: Repo, params: ListFilesInput) -> Diff:
    """The files and line counts of the last commits: what an `h` change with that target would touch.

    The first given of `upstream`, `temporal`, `commit` and `count` says how far back.
    """
    head = await repo.resolve("HEAD")
    if params.upstream:
        base = await repo.merge_base(await repo.upstream(), head)
    elif params.temporal:
        base = await oldest_since(repo, params.temporal)
    elif params.commit:
        base = await repo.resolve(params.commit)
    else:
        base = await repo.find(f"HEAD~{params.count}")
    title = f"since {base[:SHORT] if base else 'the start'}"
    return await read_diff(repo, {title: [base or repo.empty_tree, head]}, None, patch=params.show_patch)


class StepsInput(RepoInput):
    file: Path
    raw: bool = False


class StepsBack(Result):
    file: str
    steps: int
    commit: Commit
    raw: bool = Field(exclude=True)

    def text(self) -> str:
        return str(self.steps) if self.raw else f"{self.steps} steps back, {self.file} changed in {self.commit.text()}"


@hug.read("h", "steps")
async def steps(repo: Repo, params: StepsInput) -> StepsBack:
    """How many commits ago a file last changed. 0 means in HEAD."""
    path, head = await one_file(repo, params.file), await repo.resolve("HEAD")
    if not (last := await repo.git.text("rev-list", "-1", head, "--", *literal([path]))):
        raise never_committed(path)
    count = await repo.git.text("rev-list", "--count", head, f"^{last}", "--")
    [commit] = await read_commits(repo, "-1", last)
    return StepsBack(file=path, steps=int(count), commit=commit, raw=params.raw)
