"""Taking a change to one tool back, and keeping the later work that does not overlap it."""

import posixpath
from dataclasses import dataclass, field, replace

from opsgate import Failed, Machine
from opsgate_uv.changes.environment_merge import EnvironmentMerge
from opsgate_uv.changes.reinstalling import obstacles
from opsgate_uv.changes.tool_restoring import foreign_commands, needs_new_environment
from opsgate_uv.project.discovery import exists
from opsgate_uv.project.installs import install_changes
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.tool_environments import ToolEnvironment
from opsgate_uv.project.venv import read_requires

_NO_LOCK = LockFile(None)


@dataclass
class ToolReversal:
    """In each of its states, None stands for a tool that is not installed."""

    machine: Machine
    name: str
    path: str
    now: ToolEnvironment | None
    goal: ToolEnvironment | None
    lost: list[str] = field(default_factory=list)
    """Later work that overlaps the change, and goes with it."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    async def of(
        cls,
        machine: Machine,
        path: str,
        before: ToolEnvironment | None,
        left: ToolEnvironment | None,
        now: ToolEnvironment | None,
    ) -> "ToolReversal":
        """`before` and `left` are the tool as the change found and left it."""
        reversal = cls(machine, posixpath.basename(path), path, now, goal=before)
        if now not in (before, left):
            if now is None:
                reversal.goal = None  # uninstalled since
            elif before and left:
                reversal.goal = await reversal._merge(before, left, now)
            else:
                reversal.lost.append(f"the tool {now.name} {now.version}, as it was installed or changed since")
        if reversal.goal and reversal.goal != now:
            await reversal._check(reversal.goal)
        return reversal

    @property
    def effects(self) -> list[str]:
        name, now, goal = self.name, self.now, self.goal
        if goal is None:
            return [f"uninstall the tool {name} {now.version} ({_command_names(now)})"] if now else []
        if now is None:
            return [f"install the tool {name} {goal.version} again ({_command_names(goal)})"]
        effects = [f"{package.text()} (the tool {name})" for package in install_changes(now.installs, goal.installs)]
        if goal.python != now.python:
            effects.append(f"make the environment of the tool {name} anew, with {goal.python}")
        if goal.receipt != now.receipt:
            effects.append(f"put back the requirements and commands of the tool {name} ({_command_names(goal)})")
        return effects

    @property
    def commands(self) -> list[str]:
        """The links that it may make or remove."""
        return [command for state in (self.now, self.goal) if state for command in state.commands]

    def differences(self, found: ToolEnvironment | None) -> list[str]:
        if self.goal is None or found is None:
            return [] if self.goal == found else [f"The tool {self.name} is {'still' if found else 'not'} installed."]
        return [
            f"In the tool {self.name}, {name} is not back at {wanted}: it is {found.installs.get(name) or 'missing'}."
            for name, wanted in self.goal.installs.items()
            if not wanted.is_met_by(found.installs.get(name))
        ]

    async def _merge(self, before: ToolEnvironment, left: ToolEnvironment, now: ToolEnvironment) -> ToolEnvironment:
        installs, lost = EnvironmentMerge(
            before.installs,
            left.installs,
            now.installs,
            lock_before=_NO_LOCK,
            lock_now=_NO_LOCK,
            lock=_NO_LOCK,
            declared_since=now.requested - left.requested,
            requires=await read_requires(self.machine, self.path),
        ).result()
        self.lost += [f"{loss} (the tool {self.name})" for loss in lost]
        goal = replace(before, installs=installs)
        if now.receipt not in (before.receipt, left.receipt):
            if before.receipt == left.receipt and now.allows(installs):
                goal = replace(goal, receipt=now.receipt)
            else:
                self.lost.append(f"how the tool {self.name} was installed since: its requirements and options")
        if now.python and now.python not in (before.python, left.python):
            if before.python == left.python:
                goal = replace(goal, python=now.python)
            else:
                self.lost.append(f"the move of the tool {self.name} to {now.python}")
        return goal

    async def _check(self, goal: ToolEnvironment) -> None:
        """A tool that cannot come back whole is left as it is, since a part of it might not run."""
        is_new = needs_new_environment(self.now, goal)
        kept = self.now.installs if self.now and not is_new else {}
        arriving = {name: install for name, install in goal.installs.items() if install != kept.get(name)}
        reasons = [f"{name}: {why}" for name, why in (await obstacles(self.machine, arriving, _NO_LOCK)).items()]
        if is_new and not (goal.python and await exists(self.machine, goal.python)):
            reasons.append("its Python is gone")
        if reasons:
            because = "; ".join(reasons)
            self.warnings.append(f"The tool {self.name} {goal.version} cannot come back ({because}). Install it anew.")
            self.goal, self.lost = self.now, []
        elif taken := await foreign_commands(self.machine, self.path, goal.commands):
            raise Failed(
                f"The tool {self.name} cannot come back, because something else is now at {', '.join(taken)}.",
                "Move that away, or uninstall the tool that it belongs to, then repeat the call.",
            )


def _command_names(state: ToolEnvironment) -> str:
    return ", ".join(map(posixpath.basename, state.commands))
