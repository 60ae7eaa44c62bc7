"""Linked work trees: worktree.list, create and delete."""

import re
from dataclasses import replace
from functools import partial

from pydantic import Field

from opsgate import Failed, Machine, NotFound, OpsError, Paged, Plan, Result, Word, suggest
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import ALL_REFS, SHORT, read_range
from opsgate_hug.git.config import read_config
from opsgate_hug.git.confinement import confine_folder, exists, new_folder, record_paths
from opsgate_hug.git.filenames import Printable, file_effects, first_few, printable
from opsgate_hug.git.index import SUBMODULE, read_index, read_tree
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.git.tracking import start_point
from opsgate_hug.git.worktrees import NewWorktree, Worktree, read_worktrees, require_not_checked_out
from opsgate_hug.tool import Path, RepoInput, hug
from opsgate_hug.undo.deleted_worktree import DeletedWorktree
from opsgate_hug.undo.state import Scope
from opsgate_hug.undo.unplanned import Watch


class ListWorktreesInput(RepoInput, Paged):
    pass


class WorktreeRow(Result):
    path: Printable
    branch: Printable | None
    """None when it is detached."""
    commit: str | None
    current: bool
    dirty: bool | None
    """None when it is bare, missing or outside the roots."""
    locked: bool

    def text(self) -> str:
        path = f"* {self.path}" if self.current else self.path
        words = [path, self.branch or "detached", (self.commit or "")[:SHORT]]
        if self.dirty:
            words.append("dirty")
        if self.dirty is None:
            words.append("not checked")
        if self.locked:
            words.append("locked")
        return " ".join(words)


@hug.read("worktree", "list")
async def list_worktrees(repo: Repo, params: ListWorktreesInput) -> list[WorktreeRow]:
    """The repository's work trees, with each one's branch and whether it is dirty."""
    return [
        WorktreeRow(
            path=tree.path,
            branch=tree.branch,
            commit=tree.commit,
            current=tree.path == repo.root,
            dirty=await _is_dirty(repo.machine, tree),
            locked=tree.locked,
        )
        for tree in await read_worktrees(repo)
    ]


async def _is_dirty(machine: Machine, tree: Worktree) -> bool | None:
    try:
        status = await read_status(await Repo.open(machine, tree.path))
    except OpsError as error:
        if not tree.bare:
            machine.context.note(printable(f"{tree.path} was not checked. {error.message}"))
        return None
    return bool(status.entries or status.untracked)


class CreateWorktreeInput(RepoInput):
    branch: Word
    path: Path | None = Field(None, description="Default: ../REPO.WT.branch")
    new: bool = Field(False, description="Create the branch")
    base: Word | None = Field(None, description="Where a new branch starts")


@hug.change("worktree", "create")
async def create(repo: Repo, params: CreateWorktreeInput) -> Plan:
    """Check a branch out in another folder (git worktree add). `new` or `base` creates the branch."""
    name = params.branch
    default_path = f"{(await read_worktrees(repo))[0].path}.WT.{re.sub('[/.]', '-', name.lower())}"
    path = await new_folder(repo.machine, params.path or default_path, repo.cwd)
    if params.new or params.base:
        await repo.require_free_name(HEADS, name)
        commit = await repo.resolve(params.base or "HEAD")
        start = await start_point(repo, await read_config(repo), name, params.base, commit)
        effects = [f"create branch {name} at {commit[:SHORT]}", *start.effects]
        args = ["-b", name, "--", path, start.argument]
    else:
        try:
            commit = await repo.ref_target(HEADS, name)
        except NotFound as error:
            raise NotFound(error.message, f"Pass new=true to create it. {error.hint}") from None
        await require_not_checked_out(repo, name)
        effects, args = [], ["--", path, name]

    async def apply() -> NewWorktree:
        await repo.git.apply("worktree", "add", "--quiet", *args)
        return NewWorktree(path=path)

    repo.machine.paths.update(f"{path}/{file}" for file in await read_tree(repo, commit))
    refs = [HEADS + name] if effects else []
    effects.append(f"check {name} out in {path}")
    return await plan_change(repo, effects, apply, undo=None, refs=refs, basis=[commit, path])


class DeleteWorktreeInput(RepoInput):
    path: Path = Field(description="The work tree's folder, or its branch")


@hug.change("worktree", "delete", destroys=True)
async def delete(repo: Repo, params: DeleteWorktreeInput) -> Plan:
    """Delete another work tree with its uncommitted and ignored files (git worktree remove). Its branch stays."""
    tree = await _find_removable(repo, params.path)

    async def apply() -> None:
        await repo.git.apply("worktree", "remove", "--force", "--", tree.path)

    if not await exists(repo.machine, tree.path):
        return await plan_change(
            repo, [f"forget the missing work tree {tree.path}"], apply, undo=None, basis=[tree.path]
        )
    linked_repo = await Repo.open(repo.machine, tree.path)
    status, others = await read_status(linked_repo), await linked_repo.git.fields("ls-files", "--others", "-z")
    index = await read_index(linked_repo)
    record_paths(linked_repo, index)
    submodules = [path for path, blobs in index.items() if blobs[0].mode == SUBMODULE]
    checked_out = await linked_repo.disk.lstat([f"{path}/.git" for path in submodules])
    if nested := [path for path in (*others, *checked_out) if path.endswith(("/", "/.git"))]:
        raise Failed(
            f"It holds other repositories, which no undo saves: {first_few(nested)}", "The user must remove them."
        )
    edited = [entry.path for entry in status.entries]
    effects = [f"delete the work tree {tree.path}", *file_effects("lose uncommitted changes to", edited)]
    untracked = set(status.untracked)
    effects += file_effects("delete", sorted(others, key=lambda path: path not in untracked))  # ignored files come last
    if status.commit and not status.branch:
        effects += (await read_range(repo, status.commit, "--not", *ALL_REFS)).effects("leave on no branch")
    planned = await plan_change(linked_repo, effects, apply, writes=edited, removes=others)
    undo = partial(DeletedWorktree.take, linked_repo, [*edited, *others]) if status.commit else None
    watch = Watch(repo, Scope(), apply)  # the work tree that was planned in will be gone
    return replace(planned, apply=watch.apply, compare=watch.compare, undo=undo)


async def _find_removable(repo: Repo, given: str) -> Worktree:
    main, *linked = await read_worktrees(repo)
    tree = next((tree for tree in (*linked, main) if tree.branch == given), None)
    path = await confine_folder(repo.machine, tree.path if tree else given, repo.cwd)
    if path in (main.path, repo.root):
        raise Failed(f"{path} is the main or the current work tree.", "Set cwd to the main one, and name another.")
    if (tree := next((tree for tree in linked if tree.path == path), None)) is None:
        raise NotFound(f"There is no work tree at {path}.", suggest(path, (printable(tree.path) for tree in linked)))
    if tree.locked:
        raise Failed(f"{path} is locked.", "The user can run git worktree unlock.")
    return tree
