"""The records of an operation in progress that a reftable repository keeps as refs, where others keep files.

A snapshot holds each as the file that it would otherwise be, so the rest of an undo need not tell the two apart.
"""

import stat
from collections.abc import Mapping

from opsgate import together
from opsgate_hug.git.repo import Repo
from opsgate_hug.undo.file_contents import File

_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH")
_MODE = stat.S_IFREG | 0o644


def operation_refs(repo: Repo) -> tuple[str, ...]:
    return _REFS if repo.layout.has_reftable else ()


async def read_operation_refs(repo: Repo, *, store: bool) -> dict[str, File]:
    async def read(name: str) -> File | None:
        # Unlike rev-parse, this takes no branch or tag of the same name.
        if not (target := (await repo.git.run("show-ref", "--verify", "--hash", name, ok=(0, 1, 128))).stdout):
            return None
        return File(_MODE, await repo.git.text("hash-object", *(["-w"] if store else []), "--stdin", stdin=target))

    names = operation_refs(repo)
    return {name: file for name, file in zip(names, await together(map(read, names)), strict=True) if file}


async def write_operation_refs(repo: Repo, operation: Mapping[str, File]) -> None:
    """Set the refs that this operation has, and delete the others."""

    async def step(name: str) -> str:
        if name in operation:
            target = await repo.git.text("cat-file", "blob", operation[name].id)
            if await repo.git.succeeds("cat-file", "-e", target):  # `git gc` may have removed AUTO_MERGE's tree
                return f"update {name} {target}\n"
        return f"delete {name}\n"

    if steps := await together(map(step, operation_refs(repo))):
        await repo.git.apply("update-ref", "--no-deref", "--stdin", stdin="".join(steps).encode())
