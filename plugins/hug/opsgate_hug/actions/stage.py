"""The index: w.stage, unstage and commit."""

from pydantic import Field, model_validator

from opsgate import Failed, Plan
from opsgate_hug.git.commits import Head, read_head, span
from opsgate_hug.git.index import refresh_index, set_index
from opsgate_hug.git.names import encode, literal
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import Entry
from opsgate_hug.planning import plan
from opsgate_hug.staging import need_no_markers, select, stage_files, staged
from opsgate_hug.tool import FilesInput, Message, PathsInput, hug
from opsgate_hug.undo.snapshot import listed


def _has_own_version(entries: list[Entry]) -> bool:
    """Whether the index holds content that is in neither HEAD nor the files, and so needs an undo."""
    return any("." not in (entry.staged, entry.unstaged) for entry in entries)


@hug.change("w", "stage")
async def stage(repo: Repo, params: FilesInput) -> Plan:
    """Stage new, changed and deleted files (git add). Ignored files are never staged."""
    chosen = await select(repo, await params.scope(repo))
    await need_no_markers(repo, chosen.entries)

    async def apply() -> None:
        await stage_files(repo, chosen.unstaged)

    undo = _has_own_version(chosen.entries)
    effects = listed("stage", chosen.unstaged)
    return await plan(
        repo, effects, apply, undo="work" if undo else None, reads=chosen.unstaged, warnings=chosen.warnings
    )


@hug.change("w", "unstage")
async def unstage(repo: Repo, params: FilesInput) -> Plan:
    """Take changes out of the index, and leave the files as they are (git restore --staged)."""
    chosen = await select(repo, await params.scope(repo), untracked=False)
    entries = [entry for entry in chosen.entries if (entry.staged != "." or entry.is_intended) and not entry.conflicted]
    paths = [entry.path for entry in entries]

    async def apply() -> None:
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await refresh_index(repo)

    undo = _has_own_version(entries)
    return await plan(
        repo, listed("unstage", paths), apply, undo="work" if undo else None, basis=paths, warnings=chosen.warnings
    )


class MakeCommit(PathsInput):
    message: Message | None = Field(None, description="The commit message")
    amend: bool = False

    @model_validator(mode="after")
    def _has_message(self) -> "MakeCommit":
        if self.message is None and not self.amend:
            raise ValueError("message is required, except with amend")
        return self


@hug.change("w", "commit")
async def commit(repo: Repo, params: MakeCommit) -> Plan:
    """Commit what is staged, with the user's identity, hooks and signing (git commit).

    With `paths`, it commits exactly those files as they are now, and whatever else is staged stays so. `all`
    commits every change, untracked files too. `amend` replaces the last commit, and keeps its message unless
    `message` is given.
    """
    scope = await params.scope(repo)
    chosen = await select(repo, scope)
    await need_no_markers(repo, chosen.entries)
    if not params.all:
        chosen.status.need_no_conflicts()
    # A file that was staged as new and then deleted is in neither HEAD nor the commit.
    vanished = {entry.path for entry in chosen.entries if not entry.head and entry.unstaged == "D"}
    others = [] if params.paths else [entry.path for entry in chosen.status.staged]
    files = sorted({*chosen.paths, *others} - vanished)
    if not files and not params.amend and repo.layout.operation != "merge":
        what = "Those files have no changes to commit" if scope else "Nothing is staged"
        raise Failed(" ".join([f"{what}.", *chosen.warnings]), "Name changed files in `paths`, or pass all=true.")
    if params.amend and not files and params.message is None:
        return Plan(warnings=chosen.warnings)

    message = ["--file=-"] if params.message else ["--no-edit"]
    flags = ["--quiet", *message, *["--amend"] * params.amend]
    only = ["--only", "--", *literal(files if chosen.warnings or len(files) <= 1000 else scope)] if params.paths else []

    async def apply() -> Head:
        async with staged(repo, chosen):
            await repo.git.apply("commit", *flags, *only, stdin=encode(params.message or ""))
        return await read_head(repo)

    subject = f": {params.message.strip().splitlines()[0]}" if params.message else ""
    effects, warnings = [f"commit on {chosen.status.branch or 'detached HEAD'}{subject}"], chosen.warnings
    if params.amend:
        replaced = await span(repo, f"{await repo.resolve('HEAD')}^!")
        effects, warnings = effects + replaced.lines("replace"), warnings + replaced.rewrite_warnings()
    basis = [*files, ascii(chosen.status.staged)]
    return await plan(
        repo, effects + listed("include", files), apply, reads=chosen.unstaged, basis=basis, warnings=warnings
    )
