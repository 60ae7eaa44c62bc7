"""Working out what differs from a saved state, and putting it back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from opsgate_hug.git.filenames import encode, nul_list
from opsgate_hug.git.index import (
    SUBMODULE,
    Blob,
    check_out,
    mark_intent_to_add,
    read_index,
    read_tree,
    refresh_index,
    set_index,
)
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.undo.file_contents import File, write_files
from opsgate_hug.undo.state import OPERATION_FILES, WorkState

REASON = "opsgate: undo"


@dataclass
class Restoration:
    """The steps from the present state to the saved one. Untracked files that the snapshot lacks are left alone."""

    saved: WorkState
    now: WorkState
    index: dict[str, list[Blob]] = field(default_factory=dict)
    from_snapshot: dict[str, File] = field(default_factory=dict)
    from_index: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """Files that differ, but were not saved or may not be written."""

    @property
    def written(self) -> list[str]:
        return sorted([*self.from_snapshot, *self.from_index])

    async def apply(self, repo: Repo) -> None:
        await set_index(repo, self.index)
        await repo.disk.remove(self.removed)
        await refresh_index(repo)
        await check_out(repo, self.from_index)
        await write_files(repo, repo.root, self.from_snapshot)
        await self._restore_index_flags(repo)
        await refresh_index(repo)
        if self.saved.branch != self.now.branch and self.saved.branch:
            await repo.git.apply("symbolic-ref", "-m", REASON, "HEAD", HEADS + self.saved.branch)
        elif self.saved.commit and not self.saved.branch:
            await repo.git.apply("update-ref", "-m", REASON, "--no-deref", "HEAD", self.saved.commit)
        if self.saved.operation != self.now.operation:
            await repo.machine.run(["rm", "-rf", *OPERATION_FILES], cwd=repo.layout.git_dir)
            await write_files(repo, repo.layout.git_dir, self.saved.operation)

    async def _restore_index_flags(self, repo: Repo) -> None:
        await mark_intent_to_add(repo, {path: mode for path, mode in self.saved.intended.items() if path in self.index})
        for flag, letters in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            if paths := nul_list(path for path, letter in self.saved.flags.items() if letter in letters):
                await repo.git.apply("update-index", flag, "-z", "--stdin", stdin=paths)


async def plan_restoration(repo: Repo, saved: WorkState, now: WorkState) -> Restoration:
    wanted = await read_tree(repo, saved.commit) | saved.staged
    index = await read_index(repo)
    steps = Restoration(saved, now)
    settled = {path for path, _ in saved.intended.items() & now.intended.items()}
    differing = {path for path in {*wanted, *index} if wanted.get(path, []) != index.get(path, [])}
    steps.index = {
        path: wanted.get(path, []) for path in sorted({*differing, *saved.intended, *now.intended} - settled)
    }
    edited = {entry.path for entry in (await read_status(repo)).entries if entry.unstaged != "."}
    for path in sorted({*saved.files, *saved.unsaved, *steps.index, *edited}):
        present, blobs = now.files.get(path), wanted.get(path, [])
        is_missing = path in now.files and present is None
        if path in saved.unsaved:
            stamp = now.unsaved.get(path)
            has_changed = is_missing if stamp is None else stamp != saved.unsaved[path]
            if has_changed:
                steps.left.append(path)
        elif file := saved.files.get(path):
            if file != present:
                steps.from_snapshot[path] = file
        elif any(blob.mode == SUBMODULE for blob in (*blobs, *index.get(path, []))) and not present:
            continue
        elif path in saved.files or not blobs:
            if not is_missing:
                steps.removed.append(path)
        elif not (present and [present.blob] == blobs):
            steps.from_index.append(path)
    protected = set(await repo.protected([*steps.written, *steps.removed]))
    steps.left += sorted(protected)
    steps.from_snapshot = {path: file for path, file in steps.from_snapshot.items() if path not in protected}
    steps.from_index = [path for path in steps.from_index if path not in protected]
    steps.removed = [path for path in steps.removed if path not in protected]
    return steps


async def move_refs(
    repo: Repo, names: Collection[str], targets: Mapping[str, str | None], now: Mapping[str, str | None]
) -> None:
    """Move the refs to their targets in one transaction, which fails if any has moved since `now` was read."""
    nothing = "0" * len(repo.empty_tree)
    steps = "".join(f"update {name} {targets[name] or nothing} {now[name] or nothing}\n" for name in names)
    if steps:
        await repo.git.apply("update-ref", "-m", REASON, "--stdin", stdin=encode(steps))
