"""The index: w.stage, unstage and untrack."""

from opsgate import Plan
from opsgate_hug.changes.chosen_hunks import hunk_effects, select_hunks, stage_versions
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import require_known_paths, require_no_conflict_markers, select_files, stage_files
from opsgate_hug.git.filenames import file_effects, first_few, in_scope, literal
from opsgate_hug.git.index import read_flags, refresh_index, set_index
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry, read_status, read_work_ahead
from opsgate_hug.tool import FilesInput, FilesOrHunksInput, hug


def _has_content_only_in_index(entries: list[StatusEntry]) -> bool:
    """Whether the index holds content that is in neither HEAD nor the files, and so needs an undo."""
    return any("." not in (entry.staged, entry.unstaged) for entry in entries)


class StageInput(FilesOrHunksInput):
    untracked: bool = True


@hug.change("w", "stage")
async def stage(repo: Repo, params: StageInput) -> Plan:
    """Stage new, changed and deleted files (git add), or some `hunks`. Ignored files are never staged.

    With `untracked` false, new files are left out.
    """
    parts, scope = await select_hunks(repo, params.hunks, await params.scope(repo), one_layer=True)
    parts = [part for part in parts if part.unstaged.chosen]
    chosen = await select_files(repo, scope, untracked=params.untracked)
    await require_no_conflict_markers(repo, chosen.entries)

    async def apply() -> None:
        await stage_files(repo, chosen.unstaged)
        await stage_versions(repo, [(part, part.unstaged.with_chosen) for part in parts])

    return await plan_change(
        repo,
        hunk_effects("stage", (part.unstaged for part in parts)) + file_effects("stage", chosen.unstaged),
        apply,
        undo="work" if parts or _has_content_only_in_index(chosen.entries) else None,
        reads=[*chosen.unstaged, *(part.path for part in parts)],
        warnings=chosen.warnings,
    )


@hug.change("w", "unstage")
async def unstage(repo: Repo, params: FilesOrHunksInput) -> Plan:
    """Take changes, or some `hunks`, out of the index, and leave the files as they are (git restore --staged)."""
    parts, scope = await select_hunks(repo, params.hunks, await params.scope(repo), one_layer=True)
    parts = [part for part in parts if part.staged.chosen]
    chosen = await select_files(repo, scope, untracked=False)
    entries = [
        entry for entry in chosen.entries if (entry.staged != "." or entry.is_intent_to_add) and not entry.conflicted
    ]
    paths = [entry.path for entry in entries]

    async def apply() -> None:
        await stage_versions(repo, [(part, part.staged.with_others) for part in parts])
        if entries:
            await set_index(repo, {entry.path: entry.head for entry in entries})
            await refresh_index(repo)

    return await plan_change(
        repo,
        hunk_effects("unstage", (part.staged for part in parts)) + file_effects("unstage", paths),
        apply,
        undo="work" if parts or _has_content_only_in_index(entries) else None,
        stages=[*paths, *(part.path for part in parts)],
        basis=paths,
        warnings=chosen.warnings,
    )


@hug.change("w", "untrack")
async def untrack(repo: Repo, params: FilesInput) -> Plan:
    """Stop tracking files, and leave them on disk (git rm --cached). Then call w.commit with no paths."""
    scope = await params.scope(repo)

    async def read_ignored() -> list[str]:
        return await repo.git.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *literal(scope))

    await read_work_ahead(repo, read_flags(repo), read_ignored())
    status, within = await read_status(repo), set(scope)
    status.require_no_conflicts()
    await require_known_paths(repo, scope, status.untracked)
    paths = [path for path in await read_flags(repo) if in_scope(path, within)]
    warnings = []
    if visible := sorted(set(paths) - set(await read_ignored())):
        warnings.append(f"No .gitignore covers {first_few(visible)}, so a change with all=true adds them again.")

    async def apply() -> None:
        await set_index(repo, dict.fromkeys(paths, ()))

    return await plan_change(repo, file_effects("untrack", paths), apply, stages=paths, basis=paths, warnings=warnings)
