"""The index: w.stage, unstage and commit."""

from pydantic import Field, model_validator

from opsgate import Failed, Plan
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import require_no_conflict_markers, select_files, stage_files, stage_with_rollback
from opsgate_hug.git.commits import Head, read_head, read_range
from opsgate_hug.git.filenames import encode, file_effects, literal
from opsgate_hug.git.index import refresh_index, set_index
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry
from opsgate_hug.tool import FilesInput, Message, PathsInput, hug


def _has_content_only_in_index(entries: list[StatusEntry]) -> bool:
    """Whether the index holds content that is in neither HEAD nor the files, and so needs an undo."""
    return any("." not in (entry.staged, entry.unstaged) for entry in entries)


@hug.change("w", "stage")
async def stage(repo: Repo, params: FilesInput) -> Plan:
    """Stage new, changed and deleted files (git add). Ignored files are never staged."""
    chosen = await select_files(repo, await params.scope(repo))
    await require_no_conflict_markers(repo, chosen.entries)

    async def apply() -> None:
        await stage_files(repo, chosen.unstaged)

    undo = _has_content_only_in_index(chosen.entries)
    effects = file_effects("stage", chosen.unstaged)
    return await plan_change(
        repo, effects, apply, undo="work" if undo else None, reads=chosen.unstaged, warnings=chosen.warnings
    )


@hug.change("w", "unstage")
async def unstage(repo: Repo, params: FilesInput) -> Plan:
    """Take changes out of the index, and leave the files as they are (git restore --staged)."""
    chosen = await select_files(repo, await params.scope(repo), untracked=False)
    entries = [
        entry for entry in chosen.entries if (entry.staged != "." or entry.is_intent_to_add) and not entry.conflicted
    ]
    paths = [entry.path for entry in entries]

    async def apply() -> None:
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await refresh_index(repo)

    undo = _has_content_only_in_index(entries)
    return await plan_change(
        repo,
        file_effects("unstage", paths),
        apply,
        undo="work" if undo else None,
        stages=paths,
        basis=paths,
        warnings=chosen.warnings,
    )


class MakeCommitInput(PathsInput):
    message: Message | None = Field(None, description="The commit message")
    amend: bool = False

    @model_validator(mode="after")
    def _has_message(self) -> "MakeCommitInput":
        if self.message is None and not self.amend:
            raise ValueError("message is required, except with amend")
        return self


@hug.change("w", "commit")
async def commit(repo: Repo, params: MakeCommitInput) -> Plan:
    """Commit what is staged, with the user's identity, hooks and signing (git commit).

    With `paths`, it commits exactly those files as they are now, and whatever else is staged stays so. `all`
    commits every change, untracked files too. `amend` replaces the last commit, and keeps its message unless
    `message` is given.
    """
    scope = await params.scope(repo)
    chosen = await select_files(repo, scope)
    await require_no_conflict_markers(repo, chosen.entries)
    if not params.all:
        chosen.status.require_no_conflicts()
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
    flags = ["--quiet", *message]
    if params.amend:
        flags.append("--amend")
    if params.paths:
        # A long list of files may not fit in an argv. The caller's own paths do as well, unless files were left out.
        pathspecs = files if chosen.warnings or len(files) <= 1000 else scope
        flags += ["--only", "--", *literal(pathspecs)]

    async def apply() -> Head:
        async with stage_with_rollback(repo, chosen):
            await repo.git.apply("commit", *flags, stdin=encode(params.message or ""))
        return await read_head(repo)

    subject = f": {params.message.strip().splitlines()[0]}" if params.message else ""
    effects = [f"commit on {chosen.status.branch or 'detached HEAD'}{subject}"]
    warnings = list(chosen.warnings)
    if params.amend:
        replaced = await read_range(repo, f"{await repo.resolve('HEAD')}^!")
        effects += replaced.effects("replace")
        warnings += replaced.rewrite_warnings()
    basis = [*files, ascii(chosen.status.staged)]
    return await plan_change(
        repo,
        effects + file_effects("include", files),
        apply,
        reads=chosen.unstaged,
        stages=[*files, *vanished],
        moves_head=True,
        basis=basis,
        warnings=warnings,
    )
