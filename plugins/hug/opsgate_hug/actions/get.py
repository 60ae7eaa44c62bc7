"""Bringing files back: w.get."""

from pydantic import Field, model_validator

from opsgate import InvalidInput, NotFound, Plan, Word
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import allowed_paths, require_known_paths
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.filenames import file_effects, in_scope, literal, nul_list
from opsgate_hug.git.index import SUBMODULE, Blob, check_out_blobs, read_index, read_tree
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status, read_work_ahead
from opsgate_hug.targets import as_count
from opsgate_hug.tool import FilesInput, hug
from opsgate_hug.undo.lost import find_lost_file


class GetInput(FilesInput):
    target: Word | None = Field(None, description="A commit, or how many of the files' changes to go back")
    upstream: bool = False
    blob: Word | None = Field(None, description="From repo lost")

    @model_validator(mode="after")
    def _one_source(self) -> "GetInput":
        if sum(map(bool, (self.target, self.upstream, self.blob))) != 1:
            raise ValueError("give one of target, upstream=true and blob")
        if self.blob and len(self.paths) != 1:
            raise ValueError("blob needs exactly one path")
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

    A number as `target` means before the files' last N changes. With `all`, the index is set too. `blob` is a
    file that repo.lost lists, and is written to the one path.
    """
    scope = await params.scope(repo)
    if params.blob:
        return await _get_lost_file(repo, params.blob, scope[0])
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


async def _get_lost_file(repo: Repo, name: str, path: str) -> Plan:
    await repo.refuse_protected([path])
    await read_work_ahead(repo, read_index(repo), repo.disk.lstat([path]))
    status, entries = await read_status(repo), (await read_index(repo)).get(path, [])
    if path == "." or ((seen := (await repo.disk.lstat([path])).get(path)) and seen.is_folder):
        raise InvalidInput(f"{path} is a folder.", "Name the file to write.")
    blob = await find_lost_file(repo, name)
    mode = entries[0].mode if entries and entries[0].mode.startswith("100") else "100644"

    async def apply() -> None:
        await check_out_blobs(repo, {path: Blob(mode, blob)})

    effects = [f"write the lost file {name} to {path}"]
    if any(entry.path == path and entry.unstaged not in ".D" for entry in status.entries):
        effects.append(f"lose uncommitted changes to {path}")
    return await plan_change(repo, effects, apply, writes=[path], basis=[blob])
