"""Seeing and settling conflicts: w.conflicts and resolve."""

import re
from typing import Literal

from pydantic import Field, model_validator

from opsgate import Content, Failed, InvalidInput, Paged, Plan, Result
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.changes.staging import require_no_conflict_markers, select_files, stage_files
from opsgate_hug.git.file_filters import file_filter
from opsgate_hug.git.filenames import Printable, file_effects, in_scope
from opsgate_hug.git.index import SUBMODULE, Blob, check_out, set_index
from opsgate_hug.git.masking import mask_whole
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import StatusEntry, read_status
from opsgate_hug.tool import FilesInput, Path, RepoInput, hug

KINDS = {
    "UU": "both modified",
    "AA": "both added",
    "DD": "both deleted",
    "AU": "added by us",
    "UA": "added by them",
    "DU": "deleted by us",
    "UD": "deleted by them",
}
SEARCHED_BYTES = 2**20
_HUNK = re.compile(r"^<{7} .*\n(?>(?:(?![<>]{7} ).*\n)*)>{7} .*", re.MULTILINE)


class ListConflictsInput(RepoInput, Paged):
    file: Path | None = None


class Conflict(Result):
    path: Printable
    kind: str
    hunks: str = ""


@hug.read("w", "conflicts")
async def conflicts(repo: Repo, params: ListConflictsInput) -> list[Conflict]:
    """The files in conflict, each with its marked hunks. file.read with `working` gives a whole one.

    In a rebase, "us" is the branch being rebased onto, and "them" the commit being replayed.
    """
    files = await file_filter(repo, params.file)
    scope = set(await files.tracked(repo, ())) if files.is_pattern else {files.path}
    entries = [entry for entry in (await read_status(repo)).conflicts if in_scope(entry.path, scope)]
    if not entries:
        await files.require_match(repo, ["HEAD"])
    rows = [Conflict(path=entry.path, kind=KINDS[entry.staged + entry.unstaged]) for entry in entries]
    page = list(zip(entries, rows, strict=True))[params.offset :][: params.limit]
    found = await repo.disk.lstat([entry.path for entry, _ in page])
    for entry, row in page:
        seen = found.get(entry.path)
        if seen and seen.is_file and seen.size <= SEARCHED_BYTES and not await repo.protected([entry.path]):
            data = await repo.machine.read_file(f"{repo.root}/{entry.path}") or b""
            masked = await mask_whole(repo.context, data.decode(errors="replace"))
            row.hunks = "\n...\n".join(_HUNK.findall(masked.text))
    return rows


class ResolveInput(FilesInput):
    side: Literal["ours", "theirs"] | None = None
    content: Content | None = Field(None, description="The whole resolved file")

    @model_validator(mode="after")
    def _side_or_content(self) -> "ResolveInput":
        if self.side and self.content:
            raise ValueError("give side or content, not both")
        if self.content is not None and not self.side and len(self.paths) != 1:
            raise ValueError("content needs exactly one path")
        return self


@hug.change("w", "resolve")
async def resolve(repo: Repo, params: ResolveInput) -> Plan:
    """Settle conflicts with one `side`'s whole file, with new `content`, or else with the files as they are now.

    In a rebase, ours is the branch being rebased onto, and theirs the commit being replayed.
    """
    scope = await params.scope(repo)
    chosen = await select_files(repo, scope, untracked=False)
    entries = [entry for entry in chosen.entries if entry.conflicted]
    if not entries and not params.all:
        raise Failed("Those files have no conflict.", "w.conflicts lists the ones that do.")
    paths = [entry.path for entry in entries]
    if params.side:
        return await _take_side(repo, entries, params.side, chosen.warnings)
    if params.content is None:
        await require_no_conflict_markers(repo, entries)
    elif paths != scope or await repo.machine.confine(f"{repo.root}/{paths[0]}") != f"{repo.root}/{paths[0]}":
        raise InvalidInput(f"{params.paths[0]} is a folder or a symlink.", "Name one regular file, or choose a `side`.")
    elif _HUNK.search(params.content):
        raise InvalidInput("The content still holds conflict markers.", "Give the file as it should be committed.")

    async def apply() -> None:
        if params.content is not None:
            await repo.machine.write_file(f"{repo.root}/{paths[0]}", params.content.encode())
        await stage_files(repo, paths)

    effects = file_effects("resolve as it is:" if params.content is None else "resolve with new content:", paths)
    files = [entry.path for entry in entries if not entry.is_submodule]
    return await plan_change(repo, effects, apply, writes=files, stages=paths, warnings=chosen.warnings)


async def _take_side(repo: Repo, entries: list[StatusEntry], side: str, warnings: list[str]) -> Plan:
    stage = 2 if side == "ours" else 3
    versions = {
        entry.path: [Blob(blob.mode, blob.id) for blob in entry.index if blob.stage == stage] for entry in entries
    }
    kept = [path for path, blobs in versions.items() if blobs]
    deleted = [path for path, blobs in versions.items() if not blobs]

    async def apply() -> None:
        await set_index(repo, versions)
        await repo.disk.remove(deleted)
        await check_out(repo, kept)

    effects = file_effects(f"take {side}:", kept) + file_effects(f"delete, as in {side}:", deleted)
    files = [
        entry.path
        for entry in entries
        if not entry.is_submodule or any(blob.mode != SUBMODULE for blob in versions[entry.path])
    ]
    return await plan_change(repo, effects, apply, writes=files, stages=versions, warnings=warnings)
