"""Working out what differs from a saved state, and putting it back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from opsgate_hug.git.index import SUBMODULE, Blob, check_out, intend, read_index, read_tree, refresh_index, set_index
from opsgate_hug.git.names import encode, nul_list
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.undo.raw import File, write_files
from opsgate_hug.undo.state import OPERATION_FILES, Work

REASON = "opsgate: undo"


@dataclass
class Restoration:
    """The steps from the present work to the saved one. Untracked files that it never knew are left alone."""

    saved: Work
    now: Work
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
        await self._mark_index(repo)
        await refresh_index(repo)
        if self.saved.branch != self.now.branch and self.saved.branch:
            await repo.git.apply("symbolic-ref", "-m", REASON, "HEAD", HEADS + self.saved.branch)
        elif self.saved.commit and not self.saved.branch:
            await repo.git.apply("update-ref", "-m", REASON, "--no-deref", "HEAD", self.saved.commit)
        if self.saved.operation != self.now.operation:
            await repo.machine.run(["rm", "-rf", *OPERATION_FILES], cwd=repo.layout.git_dir)
            await write_files(repo, repo.layout.git_dir, self.saved.operation)

    async def _mark_index(self, repo: Repo) -> None:
        await intend(repo, {path: mode for path, mode in self.saved.intended.items() if path in self.index})
        for flag, letters in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            if paths := nul_list(path for path, letter in self.saved.flags.items() if letter in letters):
                await repo.git.apply("update-index", flag, "-z", "--stdin", stdin=paths)


async def work_out(repo: Repo, saved: Work, now: Work) -> Restoration:
    wanted, index = await read_tree(repo, saved.commit) | saved.staged, await read_index(repo)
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
            steps.left += [path] * (
                now.unsaved.get(path, "" if is_missing else None) not in (saved.unsaved[path], None)
            )
        elif file := saved.files.get(path):
            steps.from_snapshot |= {path: file} if file != present else {}
        elif any(blob.mode == SUBMODULE for blob in (*blobs, *index.get(path, []))) and not present:
            continue
        elif path in saved.files or not blobs:
            steps.removed += [] if is_missing else [path]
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
    """All or none, and none if one has moved since `now` was read."""
    nothing = "0" * len(repo.empty_tree)
    steps = "".join(f"update {name} {targets[name] or nothing} {now[name] or nothing}\n" for name in names)
    if steps:
        await repo.git.apply("update-ref", "-m", REASON, "--stdin", stdin=encode(steps))
