"""The undo that every change in a repository uses."""

from collections.abc import Collection, Iterable
from functools import partial

from pydantic import Field

from opsgate import Failed, Machine, Plan, Undo
from opsgate_hug.git.commits import SHORT, Head, read_head, span
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.names import shown, some
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.worktrees import need_not_checked_out
from opsgate_hug.tool import hug
from opsgate_hug.undo.footprint import footprint
from opsgate_hug.undo.keeping import keep, need_kept
from opsgate_hug.undo.restoring import Restoration, move_refs, work_out
from opsgate_hug.undo.state import Name, State, Work, capture

LISTED_FILES = 50


@hug.undo("snapshot")
class Snapshot(Undo):
    root: Name
    ref: str
    state: State
    settings: list[tuple[Name, Name]] = Field(default_factory=list)
    """The config of the branches in `state`, which git deletes along with a branch."""

    @classmethod
    async def take(cls, repo: Repo, refs: Collection[str], paths: Collection[str] | None) -> "Snapshot":
        state = await capture(repo, refs, paths, store=True)
        sections = {f"branch.{name.removeprefix(HEADS)}" for name in state.refs if name.startswith(HEADS)}
        settings = [(key, value) for key, value in repo.layout.settings.items() if key.rpartition(".")[0] in sections]
        return cls(root=repo.root, ref=await keep(repo, state), state=state, settings=settings)

    async def fingerprint(self, machine: Machine) -> str:
        """The whole state, so that `plan` can tell later work from the change's own."""
        return (await self._now(await self._open(machine))).model_dump_json()

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        repo = await self._open(machine)
        saved, now = self.state, await self._now(repo)
        moved = [name for name, target in saved.refs.items() if now.refs[name] != target]
        steps = await work_out(repo, saved.work, now.work) if saved.work and now.work else None
        await self._check_branches(repo, moved, steps)
        touched = await footprint(repo, [*steps.written, *steps.removed] if steps else [])
        effects = [_ref_line(name, saved.refs[name]) for name in moved] + (_work_lines(steps) if steps else [])
        warnings = touched.warnings()
        if steps and steps.left:
            warnings.append(f"Not saved or protected, so left as they are: {some(steps.left)}")
        in_the_way = [
            path for path in (*touched.untracked, *touched.ignored) if now.work and path not in now.work.files
        ]
        effects += listed("overwrite", in_the_way)
        if effects and after:
            effects += await self._own_commits(repo, State.model_validate_json(after), moved)
            effects += await self._later_work(repo, State.model_validate_json(after), now, touched.paths)

        async def apply() -> Head:
            await move_refs(repo, moved, saved.refs, now.refs)
            for key, value in self.settings:
                if key not in repo.layout.settings and any(now.refs[name] is None for name in moved):
                    await repo.git.apply("config", "--", key, value)
            if steps:
                await steps.apply(repo)
            return await read_head(repo)

        return Plan(
            list(map(shown, effects)),
            apply,
            undo=partial(Snapshot.take, repo, saved.refs, touched.paths if steps else None),
            # A file that was not saved may now be only in a commit that this drops.
            destroys=bool(in_the_way or touched.unsaved or (moved and steps and steps.left)),
            basis=[self.ref, now.model_dump_json(), touched.digest],
            locks=[repo.lock],
            warnings=warnings,
        )

    async def _open(self, machine: Machine) -> Repo:
        repo = await Repo.open(machine, self.root)
        if repo.root != self.root:
            raise Failed(f"{self.root} is no longer a repository of its own.", "Put it back there, then repeat this.")
        await need_kept(repo, self.ref)
        return repo

    async def _now(self, repo: Repo) -> State:
        if (work := self.state.work) is None:
            return await capture(repo, self.state.refs, None)
        # A file that HEAD has lost may still be on disk, and ignored.
        gone = [path for path, how in (await changed_paths(repo, work.commit, await repo.head())).items() if how == "D"]
        return await capture(repo, self.state.refs, [*work.files, *work.unsaved, *gone])

    async def _check_branches(self, repo: Repo, moved: list[str], steps: Restoration | None) -> None:
        need_unlocked(repo)
        branches = {name.removeprefix(HEADS) for name in moved if name.startswith(HEADS)}
        if steps and steps.saved.branch and steps.saved.branch != steps.now.branch:
            branches.add(steps.saved.branch)
        for branch in branches:
            await need_not_checked_out(repo, branch, but=repo.root if steps else None)

    async def _own_commits(self, repo: Repo, after: State, moved: list[str]) -> list[str]:
        """Those that the change put on a branch."""
        lines = []
        for name in moved:
            if name.startswith(HEADS) and (old := self.state.refs[name]) and (new := after.refs.get(name)):
                added = await span(repo, "--ignore-missing", new, f"^{old}")
                lines += added.lines(f"take off {name.removeprefix(HEADS)}:")
        return lines

    async def _later_work(self, repo: Repo, after: State, now: State, touched: Collection[str]) -> list[str]:
        lines = []
        tips = [now.refs[name] for name in self.state.refs if now.refs[name] != after.refs.get(name)]
        known = [*self.state.refs.values(), *after.refs.values()]
        if now.work and after.work and not now.work.branch and now.work.commit != after.work.commit:
            tips.append(now.work.commit)
            known.append(after.work.commit)
        if any(tips):
            older = (f"^{commit}" for commit in known if commit)
            later = await span(repo, "--ignore-missing", *filter(None, tips), *older)
            lines += later.lines("lose later commit")
        if now.work and after.work:
            changed, going = _changed_since(after.work, now.work), set(touched)
            going |= {path for path in changed if now.work.staged.get(path) != after.work.staged.get(path)}
            lines += listed("lose later changes to", [path for path in changed if path in going])
            lines += listed(
                "keep later file", [path for path in changed if path not in going and now.work.files.get(path)]
            )
        return lines


def need_unlocked(repo: Repo) -> None:
    if "index.lock" in repo.layout.markers:
        raise Failed(
            f"{repo.layout.git_dir}/index.lock exists: another git is running here, or one crashed.",
            "Repeat the call when it has finished. If none is running, the user can delete that file.",
        )


def listed(verb: str, paths: Iterable[str]) -> list[str]:
    """A plan's lines for some files."""
    names = list(paths)
    rest = len(names) - LISTED_FILES
    return [f"{verb} {name}" for name in names[:LISTED_FILES]] + [f"{verb} {rest} more files"] * (rest > 0)


def _changed_since(after: Work, now: Work) -> list[str]:
    def facts(work: Work, path: str) -> object:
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
    lines += listed("restore", steps.written) + listed("remove", steps.removed)
    return lines + [f"restore the index for {some(steps.index)}"] * bool(steps.index)
