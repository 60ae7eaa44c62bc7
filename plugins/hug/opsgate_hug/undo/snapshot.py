"""The undo that every change in a repository uses."""

from collections.abc import Awaitable, Collection, Sequence
from functools import partial
from typing import Any

from pydantic import Field, PrivateAttr

from opsgate import Failed, Machine, Plan, Undo, together
from opsgate_hug.git.commits import Head, read_head
from opsgate_hug.git.confinement import record_paths
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import file_effects, first_few, printable
from opsgate_hug.git.index import read_flags
from opsgate_hug.git.layout import find_layout
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.stashes import STASH
from opsgate_hug.git.status import read_status
from opsgate_hug.git.worktrees import require_not_checked_out
from opsgate_hug.tool import hug
from opsgate_hug.undo.affected_files import find_affected_files
from opsgate_hug.undo.own_paths import forget_edits_meanwhile
from opsgate_hug.undo.ref_moves import RefMove, move_refs
from opsgate_hug.undo.reversal import Reversal
from opsgate_hug.undo.snapshot_refs import has_snapshot_ref, require_snapshot_ref, store_snapshot, tidying_steps
from opsgate_hug.undo.stash_moves import StashMoves, plan_stash_moves
from opsgate_hug.undo.state import Name, RepoState, Scope, WorkState, capture_state
from opsgate_hug.undo.unplanned import Watch


@hug.undo("snapshot")
class RepoSnapshot(Undo):
    root: Name
    ref: str
    state: RepoState
    settings: list[tuple[Name, Name]] = Field(default_factory=list)
    """The config of the branches in `state`, which git deletes along with a branch."""
    scope: Scope | None = None
    """What the change was to touch. Release 0.1.0 did not record it."""

    _taken_in: Repo | None = PrivateAttr(None)
    """Set only in the call that took it."""
    _readings: int = PrivateAttr(0)
    """How many fingerprints that call has asked for."""

    @classmethod
    async def take(
        cls, repo: Repo, scope: Scope, paths: Collection[str] | None, watch: Watch | None = None
    ) -> "RepoSnapshot":
        """What `watch` will look at next is read in the same round trips."""
        if paths is not None:
            await repo.machine.read_ahead(read_status(repo), read_flags(repo))
        later = [tidying_steps(repo), *([watch.look_before()] if watch else [])]
        reads: list[Awaitable[Any]] = [
            capture_state(repo, scope.single_refs, paths, scope, store=True),
            repo.machine.read_ahead(*later),
        ]
        state, _ = await together(reads)
        sections = {f"branch.{name.removeprefix(HEADS)}" for name in state.refs if name.startswith(HEADS)}
        settings = [(key, value) for key, value in repo.layout.settings.items() if key.rpartition(".")[0] in sections]
        ref = await store_snapshot(repo, state, scope.drops_stashes)
        snapshot = cls(root=repo.root, ref=ref, state=state, settings=settings, scope=scope)
        snapshot._taken_in = repo
        return snapshot

    async def fingerprint(self, machine: Machine) -> str:
        """The whole state, so that `plan` can tell later work from the change's own."""
        if self._taken_in is None:
            return (await self._current_state(await self._open(machine))).model_dump_json()
        self._readings += 1
        if self._readings == 1:  # straight after `take`
            return self.state.model_dump_json()
        await self._read_end_ahead(self._taken_in)
        repo = await self._open(machine)
        now = await self._current_state(repo, store=True)  # later edits are merged against what the change wrote
        if self.scope and self.state.work and now.work and not repo.layout.filters:  # under one, all seem edited
            forget_edits_meanwhile(self.scope, self.state.work, now.work)
        return (self.state if now == self.state else now).model_dump_json()

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        repo = await self._open(machine)
        require_no_index_lock(repo)
        ended = await _state_at_end(repo, after)
        now = await self._current_state(repo, [*ended.work.files, *ended.work.unsaved] if ended and ended.work else [])
        reversal = Reversal(repo, self.scope if ended else None, self.state, ended or now, now)
        await reversal.work_out()
        moves, work = reversal.moves, reversal.work
        await _require_free_branches(repo, reversal, has_work_tree=now.work is not None)
        affected = await find_affected_files(repo, work.files)
        # Untracked files that no state lists are ignored ones, or lie where a file or a folder must go.
        listed = work.files.keys() & {*now.work.files, *now.work.unsaved} if now.work else set()
        in_the_way = [path for path in (*affected.untracked, *affected.ignored) if path not in listed]
        reversal.overwritten.update(path for path in affected.tracked if path not in work.files)
        losses = [*reversal.losses, *file_effects("overwrite", in_the_way)]
        # A stash that the change made stays if it may be the only copy of a file.
        stashes = plan_stash_moves(self.state, ended or now, now, may_drop=not work.left)
        effects = [line for move in moves for line in move.effects] + work.effects + stashes.effects
        effects += [*affected.protected_effects(), *losses]
        # A file that was not saved may now be only in a commit that this drops.
        destroys = bool(losses or affected.unsaved or affected.protected or (moves and work.left) or not ended)
        refs = [move.name for move in moves]
        if now.work and (moves or work.switch_to):
            refs.append("HEAD")
        if stashes.effects:
            refs.append(STASH)
        stages = sorted({*work.index, *reversal.committed})
        scope = Scope(writes=affected.paths, stages=stages, refs=refs, is_undo=True, drops_stashes=list(stashes.drops))
        record_paths(repo, [*scope.writes, *scope.stages])

        async def apply() -> Head:
            await reversal.merger.store()
            await move_refs(repo, [move for move in moves if not move.deletes])
            await self._restore_settings(repo, moves)
            if now.work:
                await work.apply(repo)
            await move_refs(repo, [move for move in moves if move.deletes])  # only now are its files on disk
            await stashes.apply(repo)
            return await read_head(repo)

        warnings = [*affected.warnings(), *work.warnings]
        if after and not ended:
            warnings.append("The commit that the change left is gone, so later work cannot be told from its own.")
        if foreign := sorted(reversal.own.foreign - work.files.keys()):
            warnings.append(f"Changed while the change ran, but not by its plan, so kept: {first_few(foreign)}")
        watch = Watch(repo, scope, apply)
        return Plan(
            list(map(printable, effects)),
            watch.apply,
            undo=partial(RepoSnapshot.take, repo, scope, affected.paths if now.work else None, watch),
            destroys=destroys,
            basis=[self.ref, ascii([effects, [move.now for move in moves], work]), affected.digest],
            locks=[repo.lock],
            warnings=warnings,
            compare=watch.compare,
            acts_as=_acts_as(reversal, stashes),
            keeps_later_work=True,
        )

    async def _read_end_ahead(self, repo: Repo) -> None:
        """These are the very reads of `fingerprint`, unless the change has altered the repository's layout."""
        machine = repo.machine
        reads: list[Awaitable[object]] = [
            machine.confine(self.root),
            find_layout(machine, self.root),
            has_snapshot_ref(repo, self.ref),
        ]
        if work := self.state.work:
            reads += [read_status(repo), read_flags(repo), self._lost_by_head(repo, work)]
            reads.append(repo.disk.lstat([*work.files, *work.unsaved]))
        await machine.read_ahead(*reads)

    async def _lost_by_head(self, repo: Repo, work: WorkState) -> list[str]:
        """Such a file may still be on disk, and ignored."""
        return [path for path, how in (await changed_paths(repo, work.commit, await repo.head())).items() if how == "D"]

    async def _open(self, machine: Machine) -> Repo:
        repo = await Repo.open(machine, self.root)
        if repo.root != self.root:
            raise Failed(f"{self.root} is no longer a repository of its own.", "Put it back there, then repeat this.")
        await require_snapshot_ref(repo, self.ref)
        return repo

    async def _current_state(self, repo: Repo, paths: Sequence[str] = (), *, store: bool = False) -> RepoState:
        scope = self.scope or Scope()
        if (work := self.state.work) is None:
            return await capture_state(repo, self.state.refs, None, scope)
        paths = [*work.files, *work.unsaved, *await self._lost_by_head(repo, work), *paths]
        return await capture_state(repo, self.state.refs, paths, scope, store=store)

    async def _restore_settings(self, repo: Repo, moves: list[RefMove]) -> None:
        sections = {f"branch.{move.name.removeprefix(HEADS)}" for move in moves if move.now is None}
        for key, value in self.settings:
            if key not in repo.layout.settings and key.rpartition(".")[0] in sections:
                await repo.git.apply("config", "--", key, value)


def require_no_index_lock(repo: Repo) -> None:
    if "index.lock" in repo.layout.markers:
        raise Failed(
            f"{repo.layout.git_dir}/index.lock exists: another git is running here, or one crashed.",
            "Repeat the call when it has finished. If none is running, the user can delete that file.",
        )


async def _state_at_end(repo: Repo, fingerprint: str | None) -> RepoState | None:
    """How the change left things. None if it never ended, or if `git gc` has since removed the commit it ended at."""
    state = RepoState.model_validate_json(fingerprint) if fingerprint else None
    return None if state and state.work and state.work.commit and not await repo.find(state.work.commit) else state


async def _require_free_branches(repo: Repo, reversal: Reversal, *, has_work_tree: bool) -> None:
    branches = {move.name.removeprefix(HEADS) for move in reversal.moves if move.name.startswith(HEADS)}
    if (head := reversal.work.switch_to) and head.branch:
        branches.add(head.branch)
    for branch in branches:
        await require_not_checked_out(repo, branch, but=repo.root if has_work_tree else None)


def _acts_as(reversal: Reversal, stashes: StashMoves) -> list[str]:
    names = {f"hug.{move.kind}.delete" for move in reversal.moves if move.deletes}
    if reversal.work.switch_to:
        names.add("hug.branch.switch")
    if reversal.work.operation == {}:
        names.add("hug.branch.abort")
    if stashes.drops:
        names.add("hug.stash.drop")
    return sorted(names)
