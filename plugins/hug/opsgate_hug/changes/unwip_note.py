"""How a w.unwip that has stopped tells branch.continue which branch to delete.

The note is a comment in the merge's message. So git drops it however the merge ends, and a snapshot saves it.
"""

import re

from opsgate_hug.git.filenames import decode, encode
from opsgate_hug.git.repo import HEADS, WIP_PREFIX, Repo
from opsgate_hug.git.worktrees import read_worktrees

_NOTE = re.compile(r"^\S+ w\.unwip of (\S+) at ([0-9a-f]+)$", re.MULTILINE)
_READ = "[ -L MERGE_MSG ] || cat MERGE_MSG 2>/dev/null; :"


async def write_unwip_note(repo: Repo, branch: str, commit: str) -> None:
    folder = repo.layout.git_dir
    note = await repo.git.run("stripspace", "--comment-lines", stdin=encode(f"w.unwip of {branch} at {commit}\n"))
    message = (await repo.machine.shell(_READ, cwd=folder)).stdout
    await repo.machine.write_file(f"{folder}/MERGE_MSG", message + b"\n" + note.stdout)


async def read_unwip_note(repo: Repo) -> str | None:
    """The WIP/ branch that the merge in progress brings in, unless it has moved or been checked out since."""
    if repo.layout.operation not in ("merge", "squash"):
        return None
    note = _NOTE.search(decode((await repo.machine.shell(_READ, cwd=repo.layout.git_dir)).stdout))
    if not note or (await repo.refs(WIP_PREFIX)).get(HEADS + note[1]) != note[2]:
        return None
    return None if any(tree.branch == note[1] for tree in await read_worktrees(repo)) else note[1]
