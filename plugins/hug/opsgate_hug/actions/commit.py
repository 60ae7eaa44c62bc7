"""Making a commit, or changing an older one: w.commit and h.reword."""

from collections.abc import Sequence

from pydantic import Field, model_validator

from opsgate import Failed, Plan, Word
from opsgate_hug.changes.chosen_hunks import PartialFile, hunk_effects, select_hunks, stage_versions, store_versions
from opsgate_hug.changes.folding import prepare_fold
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import SelectedFiles, require_no_conflict_markers, select_files, stage_with_rollback
from opsgate_hug.git.commits import Head, first_line, message_file, read_head, read_range
from opsgate_hug.git.filenames import file_effects, first_few, literal
from opsgate_hug.git.index import Blob, read_tree, refresh_index, scratch_index, set_index
from opsgate_hug.git.repo import Repo
from opsgate_hug.tool import HunksInput, Message, RepoInput, hug


class MakeCommitInput(HunksInput):
    message: Message | None = Field(None, description="The commit message")
    amend: bool = False
    fixup: Word | None = Field(None, description="An older commit to fold it into")
    untracked: bool = True

    @model_validator(mode="after")
    def _has_message(self) -> "MakeCommitInput":
        if self.amend and self.fixup:
            raise ValueError("give amend or fixup, not both")
        if self.message is None and not (self.amend or self.fixup):
            raise ValueError("message is required, except with amend or fixup")
        return self


@hug.change("w", "commit")
async def commit(repo: Repo, params: MakeCommitInput) -> Plan:
    """Commit what is staged, with the user's identity, hooks and signing (git commit).

    With `paths` or `hunks`, it commits exactly those as they are now, and whatever else is staged stays so. `all`
    commits every change, and untracked files unless `untracked` is false. `amend` replaces the last commit, and
    `fixup` an older one. Each keeps its message unless `message` is given.
    """
    parts, scope = await select_hunks(repo, params.hunks, await params.scope(repo))
    chosen = await select_files(repo, scope, untracked=params.untracked)
    await require_no_conflict_markers(repo, chosen.entries)
    if not params.all:
        chosen.status.require_no_conflicts()
    # A file that was staged as new and then deleted is in neither HEAD nor the commit.
    vanished = {entry.path for entry in chosen.entries if not entry.head and entry.unstaged == "D"}
    others = [] if params.paths or parts else [entry.path for entry in chosen.status.staged]
    files = sorted({*chosen.paths, *others} - vanished)
    is_empty = not (files or parts)
    if is_empty and not params.amend and repo.layout.operation != "merge":
        what = "Those files have no changes to commit" if scope else "Nothing is staged"
        raise Failed(" ".join([f"{what}.", *chosen.warnings]), "Name changed files in `paths`, or pass all=true.")
    if params.amend and is_empty and params.message is None:
        return Plan(warnings=chosen.warnings)
    fold = await prepare_fold(repo, params.fixup) if params.fixup else None
    versions = await _versions_to_commit(repo, parts)

    args = ["commit", "--quiet"]
    if params.message:
        args.append("--file=-")
    else:
        args.append(f"--fixup={fold.target}" if fold else "--no-edit")
    if params.amend:
        args.append("--amend")
    if params.paths and not parts:
        # A long list of files may not fit in an argv. The caller's own paths do as well, unless files were left out.
        pathspecs = files if chosen.warnings or len(files) <= 1000 else scope
        args += ["--only", "--", *literal(pathspecs)]

    async def apply() -> Head:
        async with stage_with_rollback(repo, chosen):
            widened = {}
            if parts:
                widened = await _commit_versions(repo, args, message_file(params.message), chosen, versions)
            else:
                await repo.git.apply(*args, stdin=message_file(params.message))
            folded = await fold.apply(repo, takes_message=bool(params.message)) if fold else None
        taken = [part for part in parts if part.unstaged.chosen and part.path not in widened]
        await stage_versions(repo, [(part, part.unstaged.with_chosen) for part in taken])
        if widened:
            await set_index(repo, widened)
            await refresh_index(repo)
            repo.context.note(f"A hook staged {first_few(widened)} anew, so the commit has more than those hunks.")
        return folded or await read_head(repo)

    warnings = list(chosen.warnings)
    if fold:
        rewording = [f"change its message to: {first_line(params.message)}"] if params.message else []
        effects = [f"fold into {fold.label}", *rewording, *fold.effects]
        warnings += fold.warnings
    else:
        subject = f": {first_line(params.message)}" if params.message else ""
        effects = [f"commit on {chosen.status.branch or 'detached HEAD'}{subject}"]
    if params.amend:
        replaced = await read_range(repo, f"{await repo.resolve('HEAD')}^!")
        effects += replaced.effects("replace")
        warnings += replaced.rewrite_warnings()
    effects += hunk_effects("include", (layer for part in parts for layer in (part.staged, part.unstaged)))
    return await plan_change(
        repo,
        effects + file_effects("include", files),
        apply,
        reads=[*chosen.unstaged, *versions],
        stages=[*files, *vanished],
        moves_head=True,
        basis=[*files, ascii(chosen.status.staged), *([fold.target] if fold else [])],
        warnings=warnings,
    )


async def _versions_to_commit(repo: Repo, parts: Sequence[PartialFile]) -> dict[str, tuple[str, bytes]]:
    """Each file's mode and content: HEAD's, with the chosen hunks."""
    if parts and repo.layout.operation in ("merge", "cherry-pick"):
        raise Failed(f"A {repo.layout.operation} is committed whole.", "Finish it with branch.continue first.")
    versions = {}
    for part in parts:
        way_out = "Choose its staged hunks too, or call w.unstage and take new ids from repo.diff."
        content = await part.merged(part.staged.with_chosen, part.unstaged.with_chosen, way_out)
        versions[part.path] = part.entry.head[0].mode, content
    return versions


async def _commit_versions(
    repo: Repo, args: Sequence[str], message: bytes, whole: SelectedFiles, versions: dict[str, tuple[str, bytes]]
) -> dict[str, list[Blob]]:
    """As `git commit --only` does, it commits from an index of its own, which is also what hooks see.

    Returns what was committed for each of `versions` that a hook replaced.
    """
    included = set(whole.paths)
    entries = {entry.path: entry.head for entry in whole.status.staged if entry.path not in included}
    entries |= {path: [blob] for path, blob in (await store_versions(repo, versions)).items()}
    async with scratch_index(repo, entries) as index:
        await repo.git.apply(*args, stdin=message, index=index)
    committed = await read_tree(repo, "HEAD", list(versions))
    return {path: committed.get(path, []) for path in versions if committed.get(path) != entries[path]}


class RewordInput(RepoInput):
    target: Word = "HEAD"
    message: Message = Field(description="The commit message")


@hug.change("h", "reword")
async def reword(repo: Repo, params: RewordInput) -> Plan:
    """Replace the message of the commit `target`, by default the last. Uncommitted work stays as it is."""
    fold = await prepare_fold(repo, params.target)
    if (await repo.git.text("log", "-1", "--format=%B", fold.target, "--")).strip() == params.message.strip():
        return Plan()

    async def apply() -> Head:
        # The message goes through a commit of its own, so that git cleans it up and its hooks judge it.
        args = ["commit", "--quiet", "--only", "--allow-empty", "--file=-"]
        await repo.git.apply(*args, stdin=message_file(params.message))
        return await fold.apply(repo, takes_message=True, takes_files=False)

    effects = [f"reword {fold.label}", f"change its message to: {first_line(params.message)}", *fold.effects]
    warnings = fold.warnings
    return await plan_change(repo, effects, apply, moves_head=True, basis=[fold.target], warnings=warnings)
