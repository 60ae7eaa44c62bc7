"""Running a command on commit after commit, as `git bisect run` does, once both ends are shown to be as claimed."""

import posixpath
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from opsgate import CallerCommand, CommandOutput, Failed, MissingProgram, Result, TimedOut, together
from opsgate_hug.changes.scratch_tree import ScratchCheckout, ScratchTree
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.disk import Disk
from opsgate_hug.git.filenames import first_few, printable
from opsgate_hug.git.process import ENVIRONMENT

SKIP = 125
NOT_STARTED = (126, 127)
FIRST_SIGNAL = 128
SHOWN_LINES = 30
SHOWN_CHARACTERS = 3000

_ONLY_COMMITTED = (
    "The scratch work tree holds only each commit's files: nothing uncommitted or ignored (.venv, node_modules), and "
    "no submodules. Let the command install what it needs, as `uv run pytest` or `npm ci && npm test` do."
)
_USERS_TREE = (
    "A script in {root}, or an editable install in its .venv, loads that tree's code at every commit: copy the script "
    "in first, and use `uv run` or `env PYTHONPATH=src ...`."
)
_COUNT_AS = "With shell=true, add `|| exit 1` to count that as bad, or exit with 125 to skip such a commit."


class Trial(Result):
    """One run of the command."""

    commit: str
    exit_code: int | None
    """None if it never started or never ended."""
    output: str
    """The end of it."""


@dataclass(frozen=True)
class Ends:
    good: str
    bad: str
    merge_bases: Sequence[str]
    """Where their histories part, if `good` is no ancestor of `bad`."""


class Bisection:
    def __init__(self, tree: ScratchTree, command: CallerCommand, ends: Ends) -> None:
        self.runs = 0
        self.goods = [ends.good, *ends.merge_bases]
        self.skipped: list[str] = []
        self._tree = tree
        self._repo = tree.repo
        self._command = command
        self._ends = ends
        self._resume = ""
        """How to go on from what has been learnt, for an error's hint."""

    async def run(self) -> Trial:
        """The run at the oldest commit that is known to be bad."""
        oldest = await self._check_bad_end()
        await self._check_good_ends()
        tested = {oldest.commit, *self.goods}
        good = self._ends.good
        checkout = await self._tree.bisect("start", "--no-checkout", oldest.commit, *self.goods, "--")
        while checkout.commit not in tested:
            tested.add(checkout.commit)
            trial = await self._try(checkout) if checkout.folder else None
            if trial is None or trial.exit_code == SKIP:
                verdict = "skip"
                self.skipped.append(checkout.commit)
            elif trial.exit_code == 0:
                verdict, good = "good", checkout.commit
                self.goods.append(good)
            else:
                verdict, oldest = "bad", trial
            self._resume = f" To go on from here, pass good={good[:SHORT]} bad={oldest.commit[:SHORT]}."
            checkout = await self._tree.bisect(verdict, checkout.commit)
        return oldest

    async def _check_bad_end(self) -> Trial:
        trial = await self._try_end(self._ends.bad, "bad commit")
        if trial.exit_code == 0:
            raise await self._failure(
                trial,
                f"The command passes at the bad commit {trial.commit[:SHORT]}, so nothing was bisected.",
                "It must exit with 1 on the fault. Uncommitted changes are not tested, so the fault may be in those.",
                _USERS_TREE.format(root=self._repo.root),
            )
        return trial

    async def _check_good_ends(self) -> None:
        good = self._ends.good[:SHORT]
        if (trial := await self._try_end(self._ends.good, "good commit")).exit_code:
            raise await self._failure(
                trial,
                f"The command fails at both ends, the good commit {good} too, so nothing was bisected.",
                "If its output there shows the fault itself, choose an older `good`.",
                _ONLY_COMMITTED,
                _USERS_TREE.format(root=self._repo.root),
            )
        for base in self._ends.merge_bases:
            if (trial := await self._try_end(base, "merge base")).exit_code:
                raise Failed(
                    f"The command already fails at the merge base {base[:SHORT]}, and was fixed on the way to {good}.",
                    f"To find where it first failed, pass bad={base[:SHORT]} and an older `good`.",
                    result=trial,
                )

    async def _try_end(self, commit: str, role: str) -> Trial:
        checkout, where = await self._tree.check_out(commit), f"the {role} {commit[:SHORT]}"
        if checkout.folder is None:
            raise Failed(
                printable(f"There is no folder {self._tree.subfolder} at {where}, so the command cannot run there."),
                printable(f"Set cwd to {self._repo.root}, or choose a commit that has the folder."),
            )
        if (trial := await self._try(checkout)).exit_code == SKIP:
            message = f"The command cannot test {where}: it exited with {SKIP}."
            raise await self._failure(trial, message, "Choose commits that it can test.", _ONLY_COMMITTED)
        return trial

    async def _try(self, checkout: ScratchCheckout) -> Trial:
        """A run whose exit code says good, bad or skip. Any other ends the bisect."""
        context, commit, at = self._repo.context, checkout.commit, f"at {checkout.commit[:SHORT]}"
        self.runs += 1
        await context.progress(f"Run {self.runs}, {at}")
        env, options = {**ENVIRONMENT, "PWD": checkout.folder}, self._command.options(context)
        try:
            done = await self._repo.machine.run(self._command.argv, cwd=checkout.folder, env=env, ok=None, **options)
        except TimedOut as error:
            raise TimedOut(
                f"The run {at} timed out. {error.message}",
                "Pass a longer `timeout`. If the hang is the fault, start the command with `timeout SECONDS`, "
                f"which makes it fail.{self._resume}",
                result=await self._trial(commit, error.result if isinstance(error.result, CommandOutput) else None),
            ) from error
        except (MissingProgram, Failed) as error:
            message = f"The command could not be started {at}. {error.message}"
            raise await self._failure(await self._trial(commit, None), message, _ONLY_COMMITTED) from error
        trial = await self._trial(commit, done.output())
        if done.exit_code in NOT_STARTED:
            message = f"The command, or a program in it, could not be started {at}: exit code {done.exit_code}."
            raise await self._failure(trial, message, _ONLY_COMMITTED, _COUNT_AS)
        if done.exit_code >= FIRST_SIGNAL:
            message = f"The command exited with {done.exit_code} {at}. As in git, a code over 127 ends a bisect."
            raise Failed(message, _COUNT_AS + self._resume, result=trial)
        return trial

    async def _trial(self, commit: str, output: CommandOutput | None) -> Trial:
        if output is None:
            return Trial(commit=commit, exit_code=None, output="")
        ends = []
        for stream in (output.stdout, output.stderr):
            lines = (await self._repo.context.mask_file(stream)).rstrip().split("\n")
            ends.append("\n".join(lines[-SHOWN_LINES:])[-SHOWN_CHARACTERS:])
        return Trial(commit=commit, exit_code=output.exit_code, output="\n".join(filter(None, ends)))

    async def _failure(self, trial: Trial, message: str, *hints: str) -> Failed:
        if lacking := await self._named_but_lacking():
            hints = (
                f"That commit lacks {first_few(lacking)}. Copy a script or test in first, with shell=true: "
                "`cp FULL_PATH PLACE && ...`.",
                *hints,
            )
        hint = " ".join([*self._command.warnings, *hints]) + self._resume
        return Failed(message, printable(hint), result=trial)

    async def _named_but_lacking(self) -> list[str]:
        """The full paths of the files that the command names, which the user's tree has and the scratch tree lacks."""
        words = list(self._command.argv)
        if self._command.script:
            with suppress(ValueError):
                words = shlex.split(self._command.script)
        names = (word.partition("::")[0] for word in words if not word.startswith("/"))  # pytest's FILE::TEST
        paths = [posixpath.normpath(posixpath.join(self._tree.subfolder, name)) for name in names]
        paths = [path for path in dict.fromkeys(paths) if path.split("/")[0] not in (".", "..")]
        users, scratch = await together(
            disk.lstat(paths) for disk in (self._repo.disk, Disk(self._repo.machine, self._tree.path))
        )
        return [f"{self._repo.root}/{path}" for path in paths if path in users and path not in scratch]
