"""Putting index entries, files, HEAD and an operation in progress back."""

from dataclasses import dataclass, field

from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.filenames import file_effects, first_few, nul_list
from opsgate_hug.git.index import Blob, check_out_blobs, mark_intent_to_add, refresh_index, set_index
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.undo.file_contents import File, write_files
from opsgate_hug.undo.operation_refs import operation_refs, write_operation_refs
from opsgate_hug.undo.ref_moves import REASON
from opsgate_hug.undo.state import OPERATION_FILES, WorkState
from opsgate_hug.undo.versions import Intended, Unmerged, Version


@dataclass
class Restoration:
    """The steps that an undo takes in a work tree. Whatever they do not name stays as it is."""

    index: dict[str, Version] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    """The letter, as in `read_flags`, of each entry in `index`."""
    files: dict[str, Version] = field(default_factory=dict)
    switch_to: WorkState | None = None
    operation: dict[str, File] | None = None
    left: list[str] = field(default_factory=list)
    """Files that should go back, but were not saved or may not be written."""

    @property
    def effects(self) -> list[str]:
        lines = []
        if self.switch_to:
            lines.append(f"switch back to {self.switch_to.branch or (self.switch_to.commit or '')[:SHORT]}")
        if self.operation:
            lines.append("bring back the operation that was in progress")
        elif self.operation is not None:
            lines.append("end the operation in progress")
        lines += file_effects("restore", sorted(path for path, file in self.files.items() if file))
        lines += file_effects("remove", sorted(path for path, file in self.files.items() if not file))
        if self.index:
            lines.append(f"restore the index for {first_few(sorted(self.index))}")
        return lines

    @property
    def warnings(self) -> list[str]:
        return [f"Not saved or protected, so left as they are: {first_few(sorted(self.left))}"] if self.left else []

    async def apply(self, repo: Repo) -> None:
        await set_index(repo, {path: _blobs(entry) for path, entry in self.index.items()})
        await repo.disk.remove([path for path, file in self.files.items() if file is None])
        await write_files(repo, repo.root, {path: file for path, file in self.files.items() if isinstance(file, File)})
        await check_out_blobs(repo, {path: blob for path, blob in self.files.items() if isinstance(blob, Blob)})
        await self._restore_index_flags(repo)
        await refresh_index(repo)
        if self.switch_to and self.switch_to.branch:
            await repo.git.apply("symbolic-ref", "-m", REASON, "HEAD", HEADS + self.switch_to.branch)
        elif self.switch_to and self.switch_to.commit:
            await repo.git.apply("update-ref", "-m", REASON, "--no-deref", "HEAD", self.switch_to.commit)
        if self.operation is not None:
            await repo.machine.run(["rm", "-rf", *OPERATION_FILES], cwd=repo.layout.git_dir)
            refs = operation_refs(repo)
            files = {name: file for name, file in self.operation.items() if name not in refs}
            await write_files(repo, repo.layout.git_dir, files)
            await write_operation_refs(repo, self.operation)

    async def _restore_index_flags(self, repo: Repo) -> None:
        modes = {path: entry.mode for path, entry in self.index.items() if isinstance(entry, Intended)}
        await mark_intent_to_add(repo, modes)
        flags = {path: letter for path, letter in self.flags.items() if isinstance(self.index[path], Blob)}
        for flag, letters in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            if paths := nul_list(path for path, letter in flags.items() if letter in letters):
                await repo.git.apply("update-index", flag, "-z", "--stdin", stdin=paths)


def _blobs(entry: Version) -> list[Blob]:
    if isinstance(entry, Unmerged):
        return list(entry.sides)
    return [entry] if isinstance(entry, Blob) else []
