"""Upgrades that go back when they break something."""

import shlex
from dataclasses import dataclass

from pydantic import Field, model_validator

from opsgate import CommandFailed, CommandLine, Failed, InvalidInput, NotFound, Plan, TimedOut, split_command, suggest
from opsgate_uv.bisection import largest_passing
from opsgate_uv.changes import Change, Changed, gentle_sync
from opsgate_uv.commands import Ran, Timed, run_in
from opsgate_uv.inputs import Requirements, name_of
from opsgate_uv.manifests import Lock
from opsgate_uv.moves import Move
from opsgate_uv.program import Uv
from opsgate_uv.projects import open_project
from opsgate_uv.requirements import any_direct
from opsgate_uv.snapshots import write_files
from opsgate_uv.tool import tool

EVIDENCE_CHARACTERS = 1500


class Upgrade(Timed):
    package: Requirements = Field(default_factory=list, description="Names, or limits such as httpx<1")
    all: bool = False
    verify: CommandLine | None = Field(None, description="Keep the upgrade only if this command passes")
    bisect: bool = Field(False, description="If verify fails, keep all but the culprits")

    @model_validator(mode="after")
    def _can_hold(self) -> "Upgrade":
        if bool(self.package) == self.all:
            raise ValueError("give either package or all=true")
        if any_direct(self.package):
            raise ValueError("package takes names and version limits; deps add changes where one comes from")
        if self.bisect and not self.verify:
            raise ValueError("bisect needs a verify command")
        return self


class Culprit(Move):
    output: str
    """The end of what the command printed with this upgrade."""


class Upgraded(Changed):
    verified: bool = False
    culprits: list[Culprit] = Field(default_factory=list)

    def text(self) -> str:
        lines = [super().text(), *(["verify passed"] if self.verified else [])]
        for culprit in self.culprits:
            lines.append(f"held back, because verify fails with it: {culprit.text()}")
            lines += [f"  | {line}" for line in culprit.output.splitlines()]
        return "\n".join(lines)


@tool.change("deps", "upgrade")
async def upgrade(uv: Uv, params: Upgrade) -> Plan:
    """Upgrade `package`, or `all`, as far as the project's bounds allow, and go back if `verify` fails.

    The plan has the exact versions. `verify` runs in the upgraded environment, and makes the call a destroy. If it
    fails, so does the call: the lock and the environment are put back, and its output is returned. With `bisect`, the
    upgrades that break it are found and held back, and the rest are kept. To go past a bound, use deps add.
    """
    project = await open_project(uv, params.project_path)
    if not project.has_lock:
        raise NotFound(f"{project.lock_path} does not exist, so no version is held yet.", "project lock makes it.")
    locked = Lock(await uv.machine.read_file(project.lock_path)).versions
    names = [name_of(requirement) for requirement in params.package]
    if unknown := [name for name in names if name not in locked]:
        raise InvalidInput(f"{', '.join(unknown)} is not in {project.lock_path}.", suggest(unknown[0], locked))
    change = Change(
        project,
        f"upgrade {', '.join(params.package) or 'every package'}",
        lock_flags=[f"--upgrade-package={requirement}" for requirement in params.package] or ["--upgrade"],
        sync_flags=await gentle_sync(project),
    )
    argv = split_command(params.verify) if params.verify else None
    plan = await change.plan(Verification(change, argv, params).run if argv else None)
    if change.expected.complete:
        moved = {move.name for move in change.expected.locked}
        if still := [name for name in names if name not in moved]:
            uv.context.note(f"Already the newest that the project's bounds allow: {', '.join(still)}.")
    if argv and plan.effects:
        otherwise = "find the culprits and keep the rest" if params.bisect else "put everything back"
        plan.effects = [*plan.effects, f"run {shlex.join(argv)}; if it fails, {otherwise}"]
        plan.command, plan.destroys = argv, True
    return plan


@dataclass
class Verification:
    change: Change
    argv: list[str]
    params: Upgrade

    async def run(self) -> Upgraded:
        tried = await self.change.outcome()
        ran = await self._verify()
        if not ran.exit_code:
            return Upgraded(**dict(tried), verified=True)
        upgrades = [move for move in tried.locked if move.old and move.new]
        message = f"verify exited with code {ran.exit_code} after: {', '.join(m.text() for m in upgrades) or 'a sync'}."
        if len(upgrades) < 2 or not self.params.bisect:
            raise CommandFailed(message, "bisect=true finds the culprits." if len(upgrades) > 1 else "", output=ran)
        await self._install([])
        if (baseline := await self._verify()).exit_code:
            raise CommandFailed("verify fails without any upgrade too.", "Make it pass first.", output=baseline)
        return await self._bisect(upgrades, ran)

    async def _bisect(self, upgrades: list[Move], first: Ran) -> Upgraded:
        # The last failure that a package was part of is the one that singled it out.
        evidence = dict.fromkeys((move.name for move in upgrades), _ending(first))
        passed: set[str] = set()

        async def passes(moves: list[Move]) -> bool:
            try:
                await self._install(moves)
                ran = await self._verify()
                fault = _ending(ran) if ran.exit_code else None
            except (Failed, TimedOut) as error:
                fault = error.message[-EVIDENCE_CHARACTERS:]
            if fault is None:
                passed.update(move.name for move in moves)
            else:
                evidence.update({move.name: fault for move in moves if move.name not in passed})
            return fault is None

        kept = await largest_passing(upgrades, passes)
        if not kept:
            names = ", ".join(move.text() for move in upgrades)
            raise CommandFailed(f"verify fails with each of the upgrades: {names}.", output=first)
        await self._install(kept)
        outcome = await self.change.outcome()
        culprits = [
            Culprit(**dict(move), output=evidence[move.name]) for move in upgrades if move not in outcome.locked
        ]
        return Upgraded(**dict(outcome), verified=True, culprits=culprits)

    async def _install(self, moves: list[Move]) -> None:
        """The project as it was, with these upgrades and whatever they force."""
        project = self.change.project
        await project.uv.context.progress(f"Trying {', '.join(move.name for move in moves) or 'no upgrade'}")
        await write_files(project.machine, self.change.before)
        await project.do("lock", *project.target, *(f"--upgrade-package={_pinned(move)}" for move in moves))
        await self.change.sync()

    async def _verify(self) -> Ran:
        await self.change.project.uv.context.progress(f"Running {shlex.join(self.argv)}")
        return await run_in(self.change.project, self.argv, self.params.timeout)


def _pinned(move: Move) -> str:
    """A package that has several versions, or comes from git, has no one version to ask for."""
    return move.name if move.new is None or " " in move.new else f"{move.name}=={move.new}"


def _ending(ran: Ran) -> str:
    """Whole lines only: half of a secret could not be masked."""
    text = f"{ran.stdout}{ran.stderr}".rstrip()
    return text if len(text) <= EVIDENCE_CHARACTERS else text[-EVIDENCE_CHARACTERS:].partition("\n")[2]
