"""A linked work tree in the host's temporary folder, with a HEAD, an index and a `git bisect` of its own.

It lies outside the user's tree, since tools that search upwards for their project would find that one.
"""

import asyncio
import hashlib
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from opsgate import OpsError, is_within
from opsgate_hug.git.filenames import decode, printable
from opsgate_hug.git.process import ENVIRONMENT, failure
from opsgate_hug.git.repo import Repo

# Each script's arguments start with the repository's common dir and the scratch tree's name.
# Hooks stay off: one that is meant for the user's checkouts may write to the user's tree.
_START = r"""
common=$1 name=$2; shift 2
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor= -c submodule.recurse=false "$@"; }
"""

# `git worktree prune` would also forget the user's own work trees that are missing for now.
_REMOVE = r"""
for tree in "${TMPDIR:-/tmp}/$name"-??????; do
  [ -d "$tree" ] && [ ! -L "$tree" ] && [ -O "$tree" ] || continue
  rm -rf "$tree" 2>/dev/null || { chmod -R u+rwx "$tree"; rm -rf "$tree"; } || left=1
done
rm -rf "$common/worktrees/$name"-?????? || left=1
rmdir "$common/worktrees" 2>/dev/null
[ -z "${left-}" ]
"""

_CREATE = r"""
tree=$(mktemp -d "${TMPDIR:-/tmp}/$name-XXXXXX") && cd -P "$tree" || exit
git --git-dir="$common" worktree add --quiet --no-checkout --detach "$PWD" "$1" >&2 && pwd
"""

# Further arguments: the folder to look for, the revision, and any for `git bisect`. That exits with 2 when only
# skipped commits are left. Git is told where the tree is, since a run may have deleted its .git.
_CHECK_OUT = r"""
folder=$1 revision=$2; shift 2
cd -P . || exit
export GIT_DIR="$common/worktrees/$name" GIT_WORK_TREE="$PWD"
if [ $# -gt 0 ]; then said=$(git bisect "$@" 2>&1) || [ $? = 2 ] || { printf '%s\n' "$said" >&2; exit 1; }; fi
commit=$(git rev-parse --verify "$revision") || exit
reset() { git checkout --quiet --force --detach "$commit" -- && git clean -ffdxq; }
reset 2>/dev/null || { chmod -R u+rwX .; reset; } || exit
echo "$commit"
if [ "$(cd -P "$folder" 2>/dev/null && pwd)" = "$folder" ]; then echo found; fi
"""


@dataclass(frozen=True)
class ScratchCheckout:
    commit: str
    folder: str | None
    """The one that the caller's `cwd` stands for. None if this commit lacks it, or has a symlink in its way."""


@dataclass(frozen=True)
class ScratchTree:
    repo: Repo
    path: str

    @property
    def subfolder(self) -> str:
        """The way from the top of the user's work tree to `cwd`."""
        repo = self.repo
        is_inside = repo.layout.work_tree and is_within(repo.cwd, repo.root)
        return repo.cwd.removeprefix(repo.root).lstrip("/") if is_inside else ""

    async def check_out(self, commit: str) -> ScratchCheckout:
        """Leave exactly this commit's files, and none that an earlier run made."""
        return await self._check_out(commit)

    async def bisect(self, *args: str) -> ScratchCheckout:
        """Run `git bisect`, and check out the commit that it wants tested. At its end, that is the same one again."""
        return await self._check_out("BISECT_HEAD", *args)

    async def _check_out(self, *args: str) -> ScratchCheckout:
        name, folder = self.path.rpartition("/")[2], f"{self.path}/{self.subfolder}".removesuffix("/")
        commit, *found = (await _run(self.repo, _CHECK_OUT, name, folder, *args, cwd=self.path)).split()
        return ScratchCheckout(commit, folder if found else None)


def scratch_lock(repo: Repo) -> str:
    """What a plan must lock to use `scratch_tree`. Other changes to the repository go on meanwhile."""
    return printable(f"scratch:{repo.layout.common_dir}")


@asynccontextmanager
async def scratch_tree(repo: Repo, commit: str) -> AsyncIterator[ScratchTree]:
    """An empty tree, which is removed however the block ends. So are any that this gateway left when it was killed."""
    name = await asyncio.to_thread(_name, repo)
    try:
        yield ScratchTree(repo, await _run(repo, _REMOVE + _CREATE, name, commit, cwd="/"))
    finally:
        removal = asyncio.ensure_future(_remove(repo, name))
        try:
            await asyncio.shield(removal)
        finally:
            await removal  # a cancellation waits for it


def _name(repo: Repo) -> str:
    """The same for all who share `scratch_lock`, so that another gateway's tree is never taken for a leftover."""
    owner = ascii([socket.gethostname(), str(repo.context.folder("hug")), repo.machine.name, repo.layout.common_dir])
    return f"opsgate-scratch-{hashlib.sha256(owner.encode()).hexdigest()[:8]}"


async def _remove(repo: Repo, name: str) -> None:
    try:
        await _run(repo, _REMOVE, name, cwd="/")
    except OpsError as error:
        repo.context.note(f"The scratch work tree was not removed. The next bisect tries again. {error.message}")


async def _run(repo: Repo, script: str, *arguments: str, cwd: str) -> str:
    timeout = repo.context.limits.job_timeout
    done = await repo.machine.shell(
        _START + script, repo.layout.common_dir, *arguments, cwd=cwd, env=ENVIRONMENT, timeout=timeout, ok=None
    )
    if done.exit_code:
        raise failure("in the scratch work tree", done.error_text)
    return decode(done.stdout).removesuffix("\n")
