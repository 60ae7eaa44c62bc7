"""Dropping uncommitted work: w.discard, wipe, purge and get."""

from pydantic import Field, model_validator

from opsgate import Failed, NotFound, Plan, Word
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.diffs import PLAIN, PREFIXES
from opsgate_hug.git.index import SUBMODULE, check_out, read_index, read_tree, set_index
from opsgate_hug.git.names import in_scope, literal, nul_list, some
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import Entry, read_status
from opsgate_hug.planning import plan
from opsgate_hug.staging import need_known, permitted, select
from opsgate_hug.targets import as_count
from opsgate_hug.tool import FilesInput, hug
from opsgate_hug.undo.snapshot import listed


class Discard(FilesInput):
    staged: bool = False


@hug.change("w", "discard", destroys=True)
async def discard(repo: Repo, params: Discard) -> Plan:
    """Drop unstaged edits to tracked files (git restore). With `staged`, drop the staged ones and keep the rest."""
    entries, warnings = await _tracked(repo, params)
    if conflicted := [entry.path for entry in entries if entry.conflicted]:
        raise Failed(f"There are conflicts in {some(conflicted)}.", "Use w.resolve, or branch.abort.")
    if params.staged:
        return await _discard_staged(repo, [entry for entry in entries if entry.staged != "."], warnings)
    paths = [entry.path for entry in entries if entry.unstaged != "." and not entry.is_intended]

    async def apply() -> None:
        await check_out(repo, paths)

    return await plan(repo, listed("lose unstaged changes to", paths), apply, writes=paths, warnings=warnings)


async def _discard_staged(repo: Repo, entries: list[Entry], warnings: list[str]) -> Plan:
    edited = [entry.path for entry in entries if entry.unstaged not in (".", "D")]
    patch = b""
    if edited:
        flags = [*PLAIN, *PREFIXES, "--cached", "--binary", "--no-renames", "--unified=1"]
        patch = (await repo.git.run("diff", *flags, "--", *literal(edited))).stdout
        if (await repo.git.run("apply", "--reverse", "--check", stdin=patch, ok=(0, 1))).exit_code:
            raise Failed(
                f"Staged and unstaged edits overlap in at least one of {some(edited)}.",
                "w.unstage keeps both, and w.wipe drops both.",
            )

    async def apply() -> None:
        if patch:
            await repo.git.apply("apply", "--reverse", "--whitespace=nowarn", stdin=patch)
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await _reset_files(repo, [entry for entry in entries if entry.unstaged == "."])

    paths = [entry.path for entry in entries]
    return await plan(repo, listed("lose staged changes to", paths), apply, writes=paths, warnings=warnings)


@hug.change("w", "wipe", destroys=True)
async def wipe(repo: Repo, params: FilesInput) -> Plan:
    """Drop staged and unstaged changes, so that tracked files equal HEAD. Untracked files stay."""
    entries, warnings = await _tracked(repo, params)

    async def apply() -> None:
        await set_index(repo, {entry.path: entry.head for entry in entries})
        await _reset_files(repo, entries)

    effects = listed("lose uncommitted changes to", (entry.path for entry in entries if entry.head))
    effects += listed("delete new file", (entry.path for entry in entries if not entry.head))
    return await plan(repo, effects, apply, writes=[entry.path for entry in entries], warnings=warnings)


async def _tracked(repo: Repo, params: FilesInput) -> tuple[list[Entry], list[str]]:
    scope = await params.scope(repo)
    chosen = await select(repo, scope, untracked=False)
    submodules = [entry.path for entry in chosen.entries if entry.is_submodule]
    untracked = sorted(set(scope) & set(chosen.status.untracked) - set(chosen.paths))
    warnings = chosen.warnings + [f"Submodules, so left out: {some(submodules)}"] * bool(submodules)
    warnings += [f"Untracked, so left for w.purge: {some(untracked)}"] * bool(untracked)
    return [entry for entry in chosen.entries if not entry.is_submodule], warnings


async def _reset_files(repo: Repo, entries: list[Entry]) -> None:
    await repo.disk.remove([entry.path for entry in entries if not entry.head])
    await check_out(repo, (entry.path for entry in entries if entry.head))


class Purge(FilesInput):
    ignored: bool = False
    untracked: bool | None = Field(None, description="Default: true, unless ignored is")


@hug.change("w", "purge", destroys=True)
async def purge(repo: Repo, params: Purge) -> Plan:
    """Delete untracked files (git clean). `ignored` deletes ignored ones instead, and with `untracked` both."""
    scope = await params.scope(repo)
    status, within = await read_status(repo), set(scope)
    found = status.untracked if params.untracked or (params.untracked is None and not params.ignored) else []
    ignored = []
    if params.ignored:
        ignored = await repo.git.fields("ls-files", "--others", "--ignored", "--exclude-standard", "-z")
    await need_known(repo, scope, (path.rstrip("/") for path in (*status.untracked, *ignored)))
    allowed, warnings = await permitted(repo, scope, [path for path in (*found, *ignored) if in_scope(path, within)])
    paths = sorted(allowed)

    async def apply() -> None:
        await repo.disk.remove(paths)

    return await plan(repo, listed("delete", paths), apply, removes=paths, warnings=warnings)


class Get(FilesInput):
    target: Word | None = Field(None, description="A commit, or how many of the files' changes to go back")
    upstream: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> "Get":
        if bool(self.target) == self.upstream:
            raise ValueError("give target or upstream=true")
        return self

    async def source(self, repo: Repo, scope: list[str]) -> str:
        if self.target is None:
            return await repo.upstream()
        count = as_count(self.target)
        if not count:
            return await repo.resolve(self.target if count is None else "HEAD")
        head = await repo.resolve("HEAD")
        if self.all:
            return await repo.resolve(f"HEAD~{count}")
        versions = await repo.git.lines("rev-list", f"--max-count={count + 1}", head, "--", *literal(scope))
        if len(versions) <= count:
            raise NotFound(f"Those files have {len(versions)} versions, so none is {count} back.", "See file.history.")
        return versions[count]


@hug.change("w", "get", destroys=True)
async def get(repo: Repo, params: Get) -> Plan:
    """Bring files back from a commit, as unstaged changes (git restore --source). HEAD stays.

    A number as `target` means before the files' last N changes. With `all`, the index is set too.
    """
    scope = await params.scope(repo)
    source, within = await params.source(repo, scope), set(scope)
    status, wanted, index = await read_status(repo), await read_tree(repo, source), await read_index(repo)
    status.need_no_conflicts()
    await need_known(repo, scope, wanted)
    edited = {entry.path for entry in status.entries if entry.unstaged != "."}
    differing = [
        path
        for path in sorted({*wanted, *index})
        if (path in edited or wanted.get(path) != index.get(path))
        and in_scope(path, within)
        and not any(blob.mode == SUBMODULE for blob in (*wanted.get(path, []), *index.get(path, [])))
    ]
    allowed, warnings = await permitted(repo, scope, differing)
    paths = [path for path in differing if path in allowed]

    async def apply() -> None:
        flags = [f"--source={source}", "--worktree", *["--staged"] * params.all]
        names = nul_list(literal(paths))
        await repo.git.apply("restore", *flags, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names)

    lost = edited | {entry.path for entry in status.staged if params.all}
    effects = listed(f"get from {source[:SHORT]}:", (path for path in paths if path in wanted))
    effects += listed(f"delete, as {source[:SHORT]} lacks it:", (path for path in paths if path not in wanted))
    effects += listed("lose uncommitted changes to", (path for path in paths if path in lost))
    return await plan(repo, effects, apply, writes=paths, basis=[source], warnings=warnings)
