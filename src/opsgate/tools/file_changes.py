"""A change to files as a whole: its plan and diff, putting it back when it fails, and its undo."""

import asyncio
import stat
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import PurePosixPath
from typing import Self

from opsgate.hosts.file_state import FileState, readable
from opsgate.hosts.machine import Machine
from opsgate.hosts.replacing import become, check_rights
from opsgate.hosts.reverting import revert
from opsgate.model.errors import ConnectionLost, Denied, Failed, InvalidInput, OpsError
from opsgate.model.tasks import together
from opsgate.safety.roots import is_within
from opsgate.tools.file_diffs import approvers_diff, file_diff
from opsgate.tools.file_steps import FileStep
from opsgate.tools.plans import NO_CONTENT, Plan, Undo


@dataclass
class FileChange:
    """Steps that happen in order. If one fails, or `check` does, those before it are put back."""

    machine: Machine
    steps: list[FileStep]
    _: KW_ONLY
    sudo: bool = False
    check: Callable[[], Awaitable[None]] | None = None
    """Runs once all files are in place."""
    after_put_back: Callable[[], Awaitable[str]] | None = None
    """Runs if files were put back, and returns a sentence for the error."""
    lost_work: Sequence[str] | None = None
    """Set for the change that an undo makes: the paths where it replaces later work."""

    @classmethod
    async def to(cls, machine: Machine, contents: Mapping[str, bytes | None], *, sudo: bool = False) -> Self:
        """The change that gives each file that content, or removes it for None. It confines the paths."""
        paths = await together(machine.confine(path, sudo=sudo) for path in contents)
        wanted = dict(zip(paths, contents.values(), strict=True))
        folders, current = await cls.prepare(machine, list(wanted), sudo=sudo)
        written = [path for path, content in wanted.items() if content is not None]
        steps = [step for step in folders if any(is_within(path, step.after.path) for path in written)]
        for now, content in zip(current, wanted.values(), strict=True):
            goal = FileState(path=now.path) if content is None else now.holding(content)
            if goal.state != now.state:
                steps.append(FileStep(now, goal))
        return cls(machine, steps, sudo=sudo)

    @staticmethod
    async def prepare(
        machine: Machine, paths: Sequence[str], *, sudo: bool = False
    ) -> tuple[list[FileStep], list[FileState]]:
        """For confined paths that are to be files: the steps that create missing folders, and each file as it is."""
        folders = sorted({str(folder) for path in paths for folder in PurePosixPath(path).parents} - {"/"})
        states = await FileState.read(machine, [*folders, *paths], sudo=sudo)
        above, files = states[: len(folders)], states[len(folders) :]
        for state in above:
            if (state.type and not state.is_folder) or state.path in paths:
                raise InvalidInput(
                    f"{readable(state.path)} on {machine.name} is a file, not a folder.", "Check the path."
                )
        for state in files:
            if state.type and not state.is_file:
                raise InvalidInput(f"{readable(state.path)} on {machine.name} is not a regular file.", "Name a file.")
        missing = [state for state in above if not state.type]
        await together(machine.confine(state.path, sudo=sudo) for state in missing)
        steps = [FileStep(state, FileState(path=state.path, type=stat.S_IFDIR)) for state in missing]
        return steps, await together(file.with_content(machine, sudo=sudo) for file in files)

    async def plan(self, undo: type["FilesUndo"] | None) -> Plan:
        """`undo` is your tool's registered subclass of `FilesUndo`."""
        if not self.steps:
            return Plan()
        if not self.sudo:
            await check_rights(self.machine, [(step.before, step.after) for step in self.steps])
        effects = [f"{step} as root" if self.sudo else str(step) for step in self.steps]
        before, after = [step.before for step in self.steps], [step.after for step in self.steps]
        too_large = [
            f"{readable(state.path)} is over {FileState.MAX_BYTES // 2**20} MiB, so there will be no undo."
            for state in before
            if not state.can_be_restored
        ]
        losses = [f"Later work on {readable(path)} overlaps the change, and would go." for path in self.lost_work or ()]
        is_undo = self.lost_work is not None
        with_secrets = [step for step in self.steps if step.secrets]
        needs_record = not too_large and (losses or not is_undo)
        return Plan(
            effects,
            self.apply,
            undo=undo(nodes=before, written=after, sudo=self.sudo) if undo and needs_record else None,
            destroys=bool(losses or with_secrets),
            basis=[*effects, *(f"{step.before.state} {step.shown.state}" for step in self.steps)],
            locks=[f"file:{readable(step.after.path)}" for step in self.steps],
            warnings=[*losses, *too_large, *_readable_by_others(with_secrets)],
            diff=await self._diff() or None,
            question_diff=self._approvers_diff,
            keeps_later_work=is_undo,
            rests_on=_digests(before),
            writes=_digests(after),
            hazards=[*map(str, with_secrets), *too_large] if with_secrets else None,
        )

    async def apply(self) -> None:
        started: list[FileStep] = []
        try:
            for step in self.steps:
                await step._record_secrets(self.machine)  # first, so that they are masked whatever follows
                started.append(step)
                if not await become(self.machine, step.before, step.after, self.sudo, step.feed):
                    self.machine.context.note(f"{readable(step.after.path)} is not empty, so it was kept.")
            if self.check:
                await self.check()
        except BaseException as error:
            is_back, said = await self._put_back(started)
            if isinstance(error, OpsError) and said:
                error.message = f"{error.message.removesuffix('.')}. {said}"
            if isinstance(error, ConnectionLost) and is_back:  # so the outcome is known after all
                raise Failed(error.message, "The host answers again, so the call can be repeated.") from error
            raise

    async def _put_back(self, started: list[FileStep]) -> tuple[bool, str]:
        """Take back what this change did, and nothing that another writer has done since.

        Returns whether all of it has gone, and a sentence that says how that went.
        """
        restored, merged, kept = False, False, []
        try:
            paths = [step.after.path for step in started]
            current = await FileState.read(self.machine, paths, sudo=self.sudo, content=True)
            for step, now in reversed([*zip(started, current, strict=True)]):
                goal, loses_work = await asyncio.to_thread(revert, step.before, step.after, now)
                if goal.state == now.state:
                    continue
                if not loses_work and goal.can_be_restored and await become(self.machine, now, goal, self.sudo):
                    restored = True
                    merged |= goal.mark != step.before.mark
                else:
                    kept.append(readable(now.path))
        except OpsError as error:
            return False, f"It could not be put back: {error.message}"
        if not restored:
            said = f"Something else has changed {', '.join(kept)}, so it was not put back."
            return False, said if kept and self.check else ""
        said = (
            "The change was taken back, and an edit made meanwhile was kept."
            if merged
            else "All was put back as it was."
        )
        if kept:
            said = f"All was put back but {', '.join(kept)}, which something else has changed."
        return not kept, f"{said} {await self.after_put_back()}".rstrip() if self.after_put_back else said

    async def _diff(self) -> str:
        sides = [side for path, side in self._sides() if await self.machine.may_read(path)]
        return await asyncio.to_thread(lambda: "".join(file_diff(self.machine.context, *side) for side in sides))

    async def _approvers_diff(self, written: Sequence[str]) -> str:
        """Of a file that policy does not let be read, it shows just the lines that change."""
        diffs = []
        for path, side in self._sides():
            context_lines = 3 if await self.machine.may_read(path) else 0
            diffs.append(await approvers_diff(self.machine.context, *side, written, context_lines))
        return "".join(diffs)

    def _sides(self) -> Iterator[tuple[str, tuple[bytes, bytes, str, str]]]:
        """Each path whose contents are known, with both of them and their names in a diff."""
        for step in self.steps:
            old, new = (state.content if state.is_file else b"" for state in (step.before, step.shown))
            old_name, new_name = (state.path if state.type else "/dev/null" for state in (step.before, step.after))
            if old is not None and new is not None:
                yield step.after.path, (old, new, old_name, new_name)


def _readable_by_others(steps: Sequence[FileStep]) -> list[str]:
    return [
        f"Other users can read {readable(step.after.path)} (mode {mode:o}), and so the secret in it."
        for step in steps
        if (mode := step.after.mode or 0) & (stat.S_IRGRP | stat.S_IROTH)
    ]


def _digests(states: Sequence[FileState]) -> dict[str, str]:
    return {state.path: state.mark or NO_CONTENT for state in states}


class FilesUndo(Undo):
    """Takes a `FileChange` back. Register an empty subclass with `@tool.undo("files")`."""

    nodes: list[FileState]
    """The paths as they were, in the order in which they were changed."""
    sudo: bool = False
    written: list[FileState] | None = None
    """What the change made of them. Records of the first release lack it."""

    async def fingerprint(self, machine: Machine) -> str:
        current = await FileState.read(machine, self._paths(), sudo=self.sudo)
        return readable("\n".join(now.state for now in current))

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        return await (await self.change_back(machine, after)).plan(type(self))

    async def change_back(self, machine: Machine, after: str | None = None) -> FileChange:
        """It keeps later work on other lines. `after` is what `plan` was given."""
        paths = self._paths()
        for real in await together(machine.confine(path, sudo=self.sudo, follow=False) for path in paths):
            if real not in paths:
                raise Denied(f"A link now leads this undo to {readable(real)}.", "Put the folder back first.")
        current = await FileState.read(machine, paths, sudo=self.sudo, content=True)
        ends = f"\n{after}\n" if after is not None else ""
        steps, lost_work = [], []
        for number, (before, now) in enumerate(zip(self.nodes, current, strict=True)):
            written = self.written[number] if self.written else None
            if written is None or written.size > FileState.MAX_BYTES:  # only the fingerprint says what was written
                written = now if f"\n{readable(now.state)}\n" in ends else FileState(path=now.path, mark="unknown")
            goal, loses_work = await asyncio.to_thread(revert, before, written, now)
            if goal.state != now.state:
                steps.append(FileStep(now, goal))
                lost_work += [now.path] if loses_work else []
        return FileChange(machine, steps[::-1], sudo=self.sudo, lost_work=lost_work)

    def _paths(self) -> list[str]:
        return [old.path for old in self.nodes]
