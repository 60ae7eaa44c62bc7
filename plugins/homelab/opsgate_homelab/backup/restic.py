"""Running restic on a host, as root. The password travels on standard input, and so is in no argv."""

import asyncio
import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from opsgate import (
    CommandOutput,
    Completed,
    ConfigError,
    Denied,
    Failed,
    Machine,
    MissingProgram,
    NotFound,
    OpsError,
    TimedOut,
)
from opsgate_homelab.files.entries import human
from opsgate_homelab.files.piping import LONGEST_SECONDS
from opsgate_homelab.settings import BackupSettings, backup_settings

OLDEST = (0, 17)
"""The first with exit codes that tell the cause, and with `restore --delete`."""
INCOMPLETE, NO_REPOSITORY, LOCKED, WRONG_PASSWORD, NO_PROGRAM = 3, 10, 11, 12, 127

# Standard input sets the variables and `input`, and may mount things.
RUN = r"""
eval "$(cat)"
command -v restic >/dev/null || exit 127
printf %s "$input" | restic "$@"
"""
_IS_FULL = re.compile(r"no space left on device|disk quota exceeded|Insufficient Storage|\(507\)", re.IGNORECASE)


def never_copied(settings: BackupSettings) -> list[str]:
    """A repository inside a stack's data must not be backed up into itself, or be replaced by a restore."""
    repository = settings.repository or ""
    return [*settings.exclude, *([repository] if repository.startswith("/") else [])]


class NoRepository(NotFound):
    pass


class Restic:
    def __init__(self, machine: Machine, settings: BackupSettings, variables: dict[str, str]) -> None:
        self.machine = machine
        self.settings = settings
        self.repository = settings.repository or ""
        self._variables = variables

    @classmethod
    async def of(cls, machine: Machine) -> Self:
        settings = backup_settings(machine)
        if not (settings.repository and settings.password):
            raise ConfigError(
                f"No backup repository and password are set for {machine.name}.",
                'The user adds `backup: {repository: /mnt/backup/restic, password: "{{secret:restic}}"}` under'
                " plugins.homelab or to that host in the config, and runs `opsgate secret set restic`.",
            )
        secrets = {**settings.env, "RESTIC_PASSWORD": settings.password}
        try:
            variables = await asyncio.to_thread(lambda: {k: value.get_secret_value() for k, value in secrets.items()})
        except NotFound as error:  # which a search across hosts would read as "no such project here"
            raise ConfigError(error.message, error.hint) from error
        return cls(machine, settings, variables | {"RESTIC_REPOSITORY": settings.repository})

    @property
    def excluded(self) -> list[str]:
        return never_copied(self.settings)

    async def require_version(self) -> None:
        said = (await self.read("version")).text
        found = re.match(r"restic (\d+)\.(\d+)", said)
        if found and tuple(map(int, found.groups())) < OLDEST:
            hint = "Install a newer package or restic's own binary there, or run `sudo restic self-update`."
            raise Failed(f"{self.machine.name} has {found[0]}, and backups need 0.17 or later.", hint)

    async def read(self, *words: str) -> Completed:
        """A short command."""
        try:
            done = await self.machine.shell(RUN, *words, stdin=self._input(), sudo=True, ok=None, repeatable=True)
        except TimedOut as error:
            raise self._silent(error.result.stderr if isinstance(error.result, CommandOutput) else "") from error
        return self._checked(words[0], done, ())

    async def work(
        self,
        *words: str,
        doing: str,
        script: str = RUN,
        text: str = "",
        binds: Sequence[tuple[str, str]] = (),
        ok: Sequence[int] = (),
    ) -> Completed:
        """A long command, which ends when it makes no headway. restic alone sees each pair of `binds` mounted."""
        context = self.machine.context
        mounts = [f"{shlex.join(['mount', '--bind', source, target])} || exit" for source, target in binds]
        argv = [*(["unshare", "-m"] if binds else []), "sh", "-c", script, "sh", *words]
        await context.progress(doing)
        try:
            async with asyncio.timeout(context.limits.job_timeout) as patience:
                headway = _Headway(self, doing, patience)
                done = await self.machine.run(
                    argv,
                    stdin=self._input(text, mounts),
                    sudo=True,
                    ok=None,
                    timeout=LONGEST_SECONDS,
                    max_bytes=2**16,
                    on_stdout=headway.hear_status,
                    on_stderr=headway.hear_errors,
                )
        except TimeoutError:
            raise self._silent(headway.errors) from None
        return self._checked(words[0], done, ok)

    def full(self) -> Failed:
        where = f"The repository {self.repository}, or a disk of {self.machine.name},"
        return Failed(f"{where} is full.", "Make room there. backup.prune removes old backups.")

    def _input(self, text: str = "", lines: Sequence[str] = ()) -> bytes:
        variables = self._variables | {"RESTIC_PROGRESS_FPS": "0.5"}
        exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        return "\n".join([*exports, f"input={shlex.quote(text)}", *lines]).encode(errors="surrogateescape")

    def _silent(self, said: str) -> OpsError:
        message = f"restic on {self.machine.name} gets no answer from {self.repository}. {self._last_error(said)}"
        return TimedOut(message.rstrip(), "Check that the repository's server or disk is up.")

    def _last_error(self, said: str) -> str:
        errors = [f"{m.get('item', '')} {m['error'].get('message', '')}" for m in messages(said, "error")]
        plain = [line for line in said.splitlines() if line.strip() and not line.startswith("{")]
        causes = errors[:1] or [m["message"] for m in messages(said, "exit_error")] or plain[-1:]
        return " ".join(self.machine.context.mask(" ".join(causes)).split())[:400]

    def _checked(self, verb: str, done: Completed, ok: Sequence[int]) -> Completed:
        code, host, repository = done.exit_code, self.machine.name, self.repository
        if code == 0 or code in ok:
            return done
        if code == NO_PROGRAM:
            raise MissingProgram(f"{host} has no restic.", "Install it there, as with `sudo apt install restic`.")
        if code == NO_REPOSITORY:
            hint = "If it is on a disk, check that this is mounted. backup.create starts a new one."
            raise NoRepository(f"{host} finds no repository at {repository}.", hint)
        if code == WRONG_PASSWORD:
            raise Denied(f"The password does not open {repository}.", "The user can correct backup.password.")
        if code == LOCKED:
            hint = "Wait for the prune or check that holds it. If that has died, the user runs `restic unlock`."
            holder = re.search(r"locked (?:exclusively )?(by PID \d+ on [\w.-]+)", done.error_text)
            raise Failed(f"The repository {repository} is locked{f' {holder[1]}' if holder else ''}.", hint)
        if _IS_FULL.search(done.error_text):
            raise self.full()
        raise Failed(f"restic {verb} failed on {host}: {self._last_error(done.error_text) or f'exit code {code}'}")


class _Headway:
    """restic tries a dead server for a quarter of an hour, and the stack may be stopped meanwhile."""

    def __init__(self, restic: Restic, doing: str, patience: asyncio.Timeout) -> None:
        self.errors = ""
        self._restic = restic
        self._context = restic.machine.context
        self._doing = doing
        self._patience = patience
        self._done: object = None
        self._tenths = 0

    async def hear_status(self, chunk: bytes) -> None:
        for status in messages(chunk.decode(errors="replace"), "status"):
            size = status.get("bytes_done", status.get("bytes_restored", 0))
            if (done := (size, status.get("files_done"), status.get("total_files"))) != self._done:
                self._done = done
                self._patience.reschedule(asyncio.get_running_loop().time() + self._context.limits.job_timeout)
            if (tenths := int(status.get("percent_done", 0) * 10)) > self._tenths:
                self._tenths = tenths
                await self._context.progress(f"{self._doing}: {human(size)} of {human(status.get('total_bytes', 0))}")

    async def hear_errors(self, chunk: bytes) -> None:
        self.errors = (self.errors + chunk.decode(errors="replace"))[-2000:]
        if _IS_FULL.search(self.errors):
            raise self._restic.full()
        if b"retrying after" in chunk:
            soon = asyncio.get_running_loop().time() + self._context.limits.timeout
            self._patience.reschedule(min(soon, self._patience.when() or soon))


def messages(text: str, kind: str) -> list[dict[str, Any]]:
    """The whole lines of `--json` output that have this `message_type`."""
    found = []
    for line in text.splitlines():
        with suppress(ValueError, AttributeError):  # plain text is mixed in
            if (message := json.loads(line)).get("message_type") == kind:
                found.append(message)
    return found


def literal(path: str) -> str:
    """A pattern that matches just this path."""
    return re.sub(r"([\\*?\[])", r"\\\1", path)
