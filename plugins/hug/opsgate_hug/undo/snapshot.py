"""The undo that every change in a repository uses."""

from collections.abc import Collection, Iterable
from functools import partial

from pydantic import Field

from opsgate import Failed, Machine, Plan, Undo
from opsgate_hug.git.commits import SHORT, Head, read_head, read_range
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import first_few, printable
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.worktrees import require_not_checked_out
from opsgate_hug.tool import hug
from opsgate_hug.undo.affected_files import find_affected_files
from opsgate_hug.undo.restore import Restoration, move_refs, plan_restoration
from opsgate_hug.undo.snapshot_refs import require_snapshot_ref, store_snapshot
from opsgate_hug.undo.state import Name, RepoState, WorkState, capture_state

LISTED_FILES = 50


@hug.undo("snapshot")
class RepoSnapshot(Undo):
    root: Name
    ref: str
    state: RepoState
    settings: list[tuple[Name, Name]] = Field(default_factory=list)
    """The config of the branches in `state`, which git deletes along with a branch."""

    @classmethod
    async def take(cls, repo: Repo, refs: Collection[str], paths: Collection[str] | None) -> "RepoSnapshot":
        state = await capture_state(repo, refs, paths, store=True)
        sections = {f"branch.{name.removeprefix(HEADS)}" for name in state.refs if name.startswith(HEADS)}
        settings = [(key, value) for key, value in repo.layout.settings.items() if key.rpartition(".")[0] in sections]
        return cls(root=repo.root, ref=await store_snapshot(repo, state), state=state, settings=settings)

    async def fingerprint(self, machine: Machine) -> str:
        """The whole state, so that `plan` can tell later work from the change's own."""
        return (await self._current_state(await self._open(machine))).model_dump_json()

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        repo = await self._open(machine)
        saved, now = self.state, await self._current_state(repo)
        moved = [name for name, target in saved.refs.items() if now.refs[name] != target]
        steps = await plan_restoration(repo, saved.work, now.work) if saved.work and now.work else None
        await self._check_branches(repo, moved, steps)
        affected = await find_affected_files(repo, [*steps.written, *steps.removed] if steps else [])
        effects = [_ref_line(name, saved.refs[name]) for name in moved]
        if steps:
            effects += _work_lines(steps)
        warnings = affected.warnings()
        if steps and steps.left:
            warnings.append(f"Not saved or protected, so left as they are: {first_few(steps.left)}")
        in_the_way = [
            path for path in (*affected.untracked, *affected.ignored) if now.work and path not in now.work.files
        ]
        effects += file_effects("overwrite", in_the_way)
        if effects and after:
            state_after = RepoState.model_validate_json(after)
            effects += await self._own_commits(repo, state_after, moved)
            effects += await self._later_work(repo, state_after, now, affected.paths)

        async def apply() -> Head:
            await move_refs(repo, moved, saved.refs, now.refs)
            for key, value in self.settings:
                if key not in repo.layout.settings and any(now.refs[name] is None for name in moved):
                    await repo.git.apply("config", "--", key, value)
            if steps:
                await steps.apply(repo)
            return await read_head(repo)

        return Plan(
            list(map(printable, effects)),
            apply,
            undo=partial(RepoSnapshot.take, repo, saved.refs, affected.paths if steps else None),
            # A file that was not saved may now be only in a commit that this drops.
            destroys=bool(in_the_way or affected.unsaved or (moved and steps and steps.left)),
            basis=[self.ref, now.model_dump_json(), affected.digest],
            locks=[repo.lock],
            warnings=warnings,
        )

    async def _open(self, machine: Machine) -> Repo:
        repo = await Repo.open(machine, self.root)
        if repo.root != self.root:
            raise Failed(f"{self.root} is no longer a repository of its own.", "Put it back there, then repeat this.")
        await require_snapshot_ref(repo, self.ref)
        return repo

    async def _current_state(self, repo: Repo) -> RepoState:
        if (work := self.state.work) is None:
            return await capture_state(repo, self.state.refs, None)
        # A file that HEAD has lost may still be on disk, and ignored.
        gone = [path for path, how in (await changed_paths(repo, work.commit, await repo.head())).items() if how == "D"]
        return await capture_state(repo, self.state.refs, [*work.files, *work.unsaved, *gone])

    async def _check_branches(self, repo: Repo, moved: list[str], steps: Restoration | None) -> None:
        require_no_index_lock(repo)
        branches = {name.removeprefix(HEADS) for name in moved if name.startswith(HEADS)}
        if steps and steps.saved.branch and steps.saved.branch != steps.now.branch:
            branches.add(steps.saved.branch)
        for branch in branches:
            await require_not_checked_out(repo, branch, but=repo.root if steps else None)

    async def _own_commits(self, repo: Repo, after: RepoState, moved: list[str]) -> list[str]:
        """A plan's lines for the commits that the change itself put on a branch."""
        lines = []
        for name in moved:
            if name.startswith(HEADS) and (old := self.state.refs[name]) and (new := after.refs.get(name)):
                added = await read_range(repo, "--ignore-missing", new, f"^{old}")
                lines += added.effects(f"take off {name.removeprefix(HEADS)}:")
        return lines

    async def _later_work(self, repo: Repo, after: RepoState, now: RepoState, affected: Collection[str]) -> list[str]:
        """A plan's lines for the commits and edits that were made after the change."""
        lines = []
        tips = [now.refs[name] for name in self.state.refs if now.refs[name] != after.refs.get(name)]
        known = [*self.state.refs.values(), *after.refs.values()]
        if now.work and after.work and not now.work.branch and now.work.commit != after.work.commit:
            tips.append(now.work.commit)
            known.append(after.work.commit)
        if any(tips):
            older = (f"^{commit}" for commit in known if commit)
            later = await read_range(repo, "--ignore-missing", *filter(None, tips), *older)
            lines += later.effects("lose later commit")
        if now.work and after.work:
            changed, lost = _changed_since(after.work, now.work), set(affected)
            lost |= {path for path in changed if now.work.staged.get(path) != after.work.staged.get(path)}
            lines += file_effects("lose later changes to", [path for path in changed if path in lost])
            lines += file_effects(
                "keep later file", [path for path in changed if path not in lost and now.work.files.get(path)]
            )
        return lines


def require_no_index_lock(repo: Repo) -> None:
    if "index.lock" in repo.layout.markers:
        raise Failed(
            f"{repo.layout.git_dir}/index.lock exists: another git is running here, or one crashed.",
            "Repeat the call when it has finished. If none is running, the user can delete that file.",
        )


def file_effects(verb: str, paths: Iterable[str]) -> list[str]:
    """A plan's lines: `VERB PATH` for each of the first files, and one that counts the rest."""
    names = list(paths)
    lines = [f"{verb} {name}" for name in names[:LISTED_FILES]]
    if len(names) > LISTED_FILES:
        lines.append(f"{verb} {len(names) - LISTED_FILES} more files")
    return lines


def _changed_since(after: WorkState, now: WorkState) -> list[str]:
    def facts(work: WorkState, path: str) -> object:
        return work.files.get(path, "clean"), work.unsaved.get(path), work.staged.get(path)

    paths = {path for work in (after, now) for path in (*work.files, *work.unsaved, *work.staged)}
    return sorted(path for path in paths if facts(after, path) != facts(now, path))


def _ref_line(name: str, target: str | None) -> str:
    label = f"{'branch' if name.startswith(HEADS) else 'tag'} {name.split('/', 2)[2]}"
    return f"put {label} back at {target[:SHORT]}" if target else f"delete {label}"


def _work_lines(steps: Restoration) -> list[str]:
    saved, now = steps.saved, steps.now
    lines = []
    if saved.branch != now.branch or (not saved.branch and saved.commit != now.commit):
        lines.append(f"switch back to {saved.branch or (saved.commit or '')[:SHORT]}")
    if saved.operation != now.operation:
        lines.append(
            "bring back the operation that was in progress" if saved.operation else "end the operation in progress"
        )
    lines += file_effects("restore", steps.written) + file_effects("remove", steps.removed)
    if steps.index:
        lines.append(f"restore the index for {first_few(steps.index)}")
    return lines
