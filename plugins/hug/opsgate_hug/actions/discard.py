"""Dropping uncommitted work: w.discard, wipe, purge and get."""

from pydantic import Field, model_validator

from opsgate import Failed, NotFound, Plan, Word
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import allowed_paths, require_known_paths, select_files
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.diffs import PLAIN, PREFIXES
from opsgate_hug.git.filenames import file_effects, first_few, in_scope, literal, nul_list
from opsgate_hug.git.index import SUBMODULE, check_out, read_index, read_tree, set_index
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry, read_status
from opsgate_hug.targets import as_count
from opsgate_hug.tool import FilesInput, hug


class DiscardInput(FilesInput):
    staged: bool = False


@hug.change("w", "discard", destroys=True)
async def discard(repo: Repo, params: DiscardInput) -> Plan:
    """Drop unstaged edits to tracked files (git restore). With `staged`, drop the staged ones and keep the rest."""
    entries, warnings = await _select_tracked(repo, params)
    if conflicted := [entry.path for entry in entries if entry.conflicted]:
        raise Failed(f"There are conflicts in {first_few(conflicted)}.", "Use w.resolve, or branch.abort.")
    if params.staged:
        return await _discard_staged(repo, [entry for entry in entries if entry.staged != "."], warnings)
    paths = [entry.path for entry in entries if entry.unstaged != "." and not entry.is_intent_to_add]

    async def apply() -> None:
        await check_out(repo, paths)

    return await plan_change(
        repo, file_effects("lose unstaged changes to", paths), apply, writes=paths, warnings=warnings
    )


async def _discard_staged(repo: Repo, entries: list[StatusEntry], warnings: list[str]) -> Plan:
    edited = [entry.path for entry in entries if entry.unstaged not in (".", "D")]
    patch = b""
    if edited:
        flags = [*PLAIN, *PREFIXES, "--cached", "--binary", "--no-renames", "--unified=1"]
        patch = (await repo.git.run("diff", *flags, "--", *literal(edited))).stdout
        if (await repo.git.run("apply", "--reverse", "--check", stdin=patch, ok=(0, 1))).exit_code:
            raise Failed(
                f"Staged and unstaged edits overlap in at least one of {first_few(edited)}.",
                "w.unstage keeps both, and w.wipe drops both.",
            )

    async def apply() -> None:
        if patch:
            await repo.git.apply("apply", "--reverse", "--whitespace=nowarn", stdin=patch)
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await _reset_files(repo, [entry for entry in entries if entry.unstaged == "."])

    paths = [entry.path for entry in entries]
    return await plan_change(
        repo, file_effects("lose staged changes to", paths), apply, writes=paths, warnings=warnings
    )


@hug.change("w", "wipe", destroys=True)
async def wipe(repo: Repo, params: FilesInput) -> Plan:
    """Drop staged and unstaged changes, so that tracked files equal HEAD. Untracked files stay."""
    entries, warnings = await _select_tracked(repo, params)

    async def apply() -> None:
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await _reset_files(repo, entries)

    effects = file_effects("lose uncommitted changes to", (entry.path for entry in entries if entry.head))
    effects += file_effects("delete new file", (entry.path for entry in entries if not entry.head))
    return await plan_change(repo, effects, apply, writes=[entry.path for entry in entries], warnings=warnings)


async def _select_tracked(repo: Repo, params: FilesInput) -> tuple[list[StatusEntry], list[str]]:
    scope = await params.scope(repo)
    chosen = await select_files(repo, scope, untracked=False)
    submodules = [entry.path for entry in chosen.entries if entry.is_submodule]
    untracked = sorted(set(scope) & set(chosen.status.untracked) - set(chosen.paths))
    warnings = list(chosen.warnings)
    if submodules:
        warnings.append(f"Submodules, so left out: {first_few(submodules)}")
    if untracked:
        warnings.append(f"Untracked, so left for w.purge: {first_few(untracked)}")
    return [entry for entry in chosen.entries if not entry.is_submodule], warnings


async def _reset_files(repo: Repo, entries: list[StatusEntry]) -> None:
    await repo.disk.remove([entry.path for entry in entries if not entry.head])
    await check_out(repo, (entry.path for entry in entries if entry.head))


class PurgeInput(FilesInput):
    ignored: bool = False
    untracked: bool | None = Field(None, description="Default: true, unless ignored is")


@hug.change("w", "purge", destroys=True)
async def purge(repo: Repo, params: PurgeInput) -> Plan:
    """Delete untracked files (git clean). `ignored` deletes ignored ones instead, and with `untracked` both."""
    scope = await params.scope(repo)
    status, within = await read_status(repo), set(scope)
    deletes_untracked = not params.ignored if params.untracked is None else params.untracked
    found = status.untracked if deletes_untracked else []
    ignored = []
    if params.ignored:
        ignored = await repo.git.fields("ls-files", "--others", "--ignored", "--exclude-standard", "-z")
    await require_known_paths(repo, scope, (path.rstrip("/") for path in (*status.untracked, *ignored)))
    allowed, warnings = await allowed_paths(
        repo, scope, [path for path in (*found, *ignored) if in_scope(path, within)]
    )
    paths = sorted(allowed)

    async def apply() -> None:
        await repo.disk.remove(paths)

    return await plan_change(repo, file_effects("delete", paths), apply, removes=paths, warnings=warnings)


class GetInput(FilesInput):
    target: Word | None = Field(None, description="A commit, or how many of the files' changes to go back")
    upstream: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> "GetInput":
        if bool(self.target) == self.upstream:
            raise ValueError("give target or upstream=true")
        return self

    async def source(self, repo: Repo, scope: list[str]) -> str:
        if self.target is None:
            return await repo.upstream()
        count = as_count(self.target)
        if count is None:
            return await repo.resolve(self.target)
        head = await repo.resolve("HEAD")
        if count == 0:
            return head
        if self.all:
            return await repo.resolve(f"HEAD~{count}")
        versions = await repo.git.lines("rev-list", f"--max-count={count + 1}", head, "--", *literal(scope))
        if len(versions) <= count:
            raise NotFound(f"Those files have {len(versions)} versions, so none is {count} back.", "See file.history.")
        return versions[count]


@hug.change("w", "get", destroys=True)
async def get(repo: Repo, params: GetInput) -> Plan:
    """Bring files back from a commit, as unstaged changes (git restore --source). HEAD stays.

    A number as `target` means before the files' last N changes. With `all`, the index is set too.
    """
    scope = await params.scope(repo)
    source, within = await params.source(repo, scope), set(scope)
    status = await read_status(repo)
    wanted = await read_tree(repo, source)
    index = await read_index(repo)
    status.require_no_conflicts()
    await require_known_paths(repo, scope, wanted)
    edited = {entry.path for entry in status.entries if entry.unstaged != "."}
    differing = [
        path
        for path in sorted({*wanted, *index})
        if (path in edited or wanted.get(path) != index.get(path))
        and in_scope(path, within)
        and not any(blob.mode == SUBMODULE for blob in (*wanted.get(path, []), *index.get(path, [])))
    ]
    allowed, warnings = await allowed_paths(repo, scope, differing)
    paths = [path for path in differing if path in allowed]

    async def apply() -> None:
        flags = [f"--source={source}", "--worktree"]
        if params.all:
            flags.append("--staged")
        names = nul_list(literal(paths))
        await repo.git.apply("restore", *flags, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names)

    lost = edited | {entry.path for entry in status.staged if params.all}
    effects = file_effects(f"get from {source[:SHORT]}:", (path for path in paths if path in wanted))
    effects += file_effects(f"delete, as {source[:SHORT]} lacks it:", (path for path in paths if path not in wanted))
    effects += file_effects("lose uncommitted changes to", (path for path in paths if path in lost))
    return await plan_change(repo, effects, apply, writes=paths, basis=[source], warnings=warnings)
