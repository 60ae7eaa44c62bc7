import re
from dataclasses import replace
from functools import partial

from pydantic import Field

from opsgate import Failed, Machine, NotFound, OpsError, Paged, Plan, Result, Undo, Word, suggest
from opsgate_hug.git.commits import ALL_REFS, SHORT, span
from opsgate_hug.git.index import SUBMODULE, read_index
from opsgate_hug.git.names import Shown, shown, some
from opsgate_hug.git.places import confine_folder, exists, new_folder
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.git.worktrees import Worktree, need_not_checked_out, read_worktrees
from opsgate_hug.planning import plan
from opsgate_hug.tool import Path, RepoInput, hug
from opsgate_hug.undo.keeping import need_kept
from opsgate_hug.undo.restoring import work_out
from opsgate_hug.undo.snapshot import Snapshot, listed
from opsgate_hug.undo.state import Name, capture


class ListWorktrees(RepoInput, Paged):
    pass


class WorktreeRow(Result):
    path: Shown
    branch: Shown | None
    """None when it is detached."""
    commit: str | None
    current: bool
    dirty: bool | None
    """None when it is bare, missing or outside the roots."""
    locked: bool

    def text(self) -> str:
        marks = ["dirty"] * bool(self.dirty) + ["not checked"] * (self.dirty is None) + ["locked"] * self.locked
        return " ".join(
            [f"{'* ' * self.current}{self.path}", self.branch or "detached", (self.commit or "")[:SHORT], *marks]
        )


@hug.read("worktree", "list")
async def list_worktrees(repo: Repo, params: ListWorktrees) -> list[WorktreeRow]:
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
            machine.context.note(shown(f"{tree.path} was not checked. {error.message}"))
        return None
    return bool(status.entries or status.untracked)


class Create(RepoInput):
    branch: Word
    path: Path | None = Field(None, description="Default: ../REPO.WT.branch")
    new: bool = Field(False, description="Create the branch")
    base: Word | None = Field(None, description="Where a new branch starts")


class Created(Result):
    path: Shown


@hug.change("worktree", "create")
async def create(repo: Repo, params: Create) -> Plan:
    """Check a branch out in another folder (git worktree add). `new` or `base` creates the branch."""
    name = params.branch
    usual = f"{(await read_worktrees(repo))[0].path}.WT.{re.sub('[/.]', '-', name.lower())}"
    path = await new_folder(repo.machine, params.path or usual, repo.cwd)
    if params.new or params.base:
        await repo.need_free_name(HEADS, name)
        commit = await repo.resolve(params.base or "HEAD")
        effects, args = [f"create branch {name} at {commit[:SHORT]}"], ["-b", name, "--", path, commit]
    else:
        try:
            commit = await repo.named(HEADS, name)
        except NotFound as error:
            raise NotFound(error.message, f"Pass new=true to create it. {error.hint}") from None
        await need_not_checked_out(repo, name)
        effects, args = [], ["--", path, name]

    async def apply() -> Created:
        await repo.git.apply("worktree", "add", "--quiet", *args)
        return Created(path=path)

    return await plan(repo, [*effects, f"check {name} out in {path}"], apply, undo=None, basis=[commit, path])


@hug.undo("worktree")
class DeletedWorktree(Undo):
    home: Name
    """The repository's git dir."""
    snapshot: Snapshot

    async def fingerprint(self, machine: Machine) -> str:
        return "present" if await exists(machine, self.snapshot.root) else "absent"

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        repo, saved = await Repo.open(machine, self.home), self.snapshot.state.work
        assert saved and saved.commit
        await need_kept(repo, self.snapshot.ref)
        path = await new_folder(machine, self.snapshot.root)
        tip = (await repo.refs(HEADS + saved.branch)).get(HEADS + saved.branch) if saved.branch else None
        is_free = all(tree.branch != saved.branch for tree in await read_worktrees(repo))
        branch = saved.branch if tip == saved.commit and is_free else None
        work, commit = saved.model_copy(update={"branch": branch}), saved.commit

        async def apply() -> Created:
            await repo.git.apply(
                "worktree", "add", "--quiet", *["--detach"] * (not branch), "--", path, branch or commit
            )
            tree = await Repo.open(machine, path)
            if now := (await capture(tree, [], work.files)).work:
                await (await work_out(tree, work, now)).apply(tree)
            return Created(path=path)

        effects = [f"check {branch or commit[:SHORT]} out in {path} again"]
        effects += listed("restore", (name for name, file in work.files.items() if file))
        moved = [f"{saved.branch} has moved or is in use, so the work tree comes back detached."] * (
            branch != saved.branch
        )
        return await plan(repo, effects, apply, undo=None, basis=[self.snapshot.ref, branch], warnings=moved)


class Delete(RepoInput):
    path: Path = Field(description="The work tree's folder, or its branch")


@hug.change("worktree", "delete", destroys=True)
async def delete(repo: Repo, params: Delete) -> Plan:
    """Delete another work tree with its uncommitted and ignored files (git worktree remove). Its branch stays."""
    tree = await _removable(repo, params.path)

    async def apply() -> None:
        await repo.git.apply("worktree", "remove", "--force", "--", tree.path)

    if not await exists(repo.machine, tree.path):
        return await plan(repo, [f"forget the missing work tree {tree.path}"], apply, undo=None, basis=[tree.path])
    doomed = await Repo.open(repo.machine, tree.path)
    status, others = await read_status(doomed), await doomed.git.fields("ls-files", "--others", "-z")
    submodules = [path for path, blobs in (await read_index(doomed)).items() if blobs[0].mode == SUBMODULE]
    checked_out = await doomed.disk.look([f"{path}/.git" for path in submodules])
    if nested := [path for path in (*others, *checked_out) if path.endswith(("/", "/.git"))]:
        raise Failed(f"It holds other repositories, which no undo saves: {some(nested)}", "The user must remove them.")
    edited = [entry.path for entry in status.entries]
    effects = [f"delete the work tree {tree.path}", *listed("lose uncommitted changes to", edited)]
    effects += listed("delete", sorted(others, key=set(status.untracked).__contains__, reverse=True))
    if status.commit and not status.branch:
        effects += (await span(repo, status.commit, "--not", *ALL_REFS)).lines("leave on no branch")
    made = await plan(doomed, effects, apply, writes=edited, removes=others)
    return replace(made, undo=partial(_save, doomed, [*edited, *others]) if status.commit else None)


async def _save(doomed: Repo, paths: list[str]) -> DeletedWorktree:
    return DeletedWorktree(home=doomed.layout.common_dir, snapshot=await Snapshot.take(doomed, [], paths))


async def _removable(repo: Repo, given: str) -> Worktree:
    main, *linked = await read_worktrees(repo)
    tree = next((tree for tree in (*linked, main) if tree.branch == given), None)
    path = await confine_folder(repo.machine, tree.path if tree else given, repo.cwd)
    if path in (main.path, repo.root):
        raise Failed(f"{path} is the main or the current work tree.", "Set cwd to the main one, and name another.")
    if (tree := next((tree for tree in linked if tree.path == path), None)) is None:
        raise NotFound(f"There is no work tree at {path}.", suggest(path, (shown(tree.path) for tree in linked)))
    if tree.locked:
        raise Failed(f"{path} is locked.", "The user can run git worktree unlock.")
    return tree
