"""Running git.

Reads run with hooks, filters and the network turned off. Changes run as they would for the user. In both, git can open
no editor and ask for no password.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Unpack

from opsgate import Completed, Failed, Machine, RunOptions
from opsgate_hug.git.filenames import decode

_UNSET_VARIABLES = (
    *("DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "COMMON_DIR", "INDEX_FILE", "NAMESPACE", "PREFIX"),
    *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "GRAFT_FILE", "SHALLOW_FILE", "QUARANTINE_PATH"),
    *("CONFIG", "CONFIG_PARAMETERS", "EXTERNAL_DIFF", "DIFF_OPTS"),
    *("LITERAL_PATHSPECS", "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS"),
)

ENVIRONMENT: dict[str, str | None] = {
    **{f"GIT_{name}": None for name in _UNSET_VARIABLES},
    "GIT_EDITOR": ":",
    "GIT_SEQUENCE_EDITOR": ":",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # empty, it also overrides core.askPass and SSH_ASKPASS
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LANGUAGE": "C",  # English messages, while hooks keep the user's encoding
}

# A partial clone fetches missing objects through programs that its config names. GIT_NO_LAZY_FETCH stops that, but
# old versions lack it, so only a made-up protocol is allowed as well. Git would run `git remote-NAME` for that
# protocol, so its name has an underscore, which no alias can have.
READ_ENVIRONMENT = {
    **ENVIRONMENT,
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "no_fetch",
    "GIT_OPTIONAL_LOCKS": "0",
}

_COMMON_SETTINGS = ("core.quotePath=false", "color.ui=false", "submodule.recurse=false", "i18n.logOutputEncoding=UTF-8")
_READ_SETTINGS = (
    "core.fsmonitor=",  # before 2.35, `false` would be a program's name
    "core.hooksPath=/dev/null",
    "help.autocorrect=0",  # or git could run an alias with a similar name
    "log.showSignature=false",
    "log.showRoot=true",
    "log.follow=false",
    "log.diffMerges=separate",  # `remerge` would run merge drivers
    "diff.autoRefreshIndex=false",  # or `git diff` writes the index
    "diff.orderFile=/dev/null",
    "diff.suppressBlankEmpty=false",
)

_LOGIN = "Authentication failed, and opsgate types no passwords. The user must store credentials or load an SSH key."
_PARTIAL = "This partial clone lacks those objects, and reads never fetch. The user can fetch them with git."
_PARK = "Commit those files, or park them with stash.push."
_HINTS = {
    "terminal prompts disabled": _LOGIN,
    "Authentication failed": _LOGIN,
    "Permission denied (publickey": _LOGIN,
    "Host key verification failed": "The user must check that server's key by connecting once with ssh.",
    "Please tell me who you are": "The user must set user.name and user.email with git config.",
    "failed to sign": "Signing is on in git's config and is never skipped. The user must make the signer work.",
    "would be overwritten": _PARK,
    "not uptodate": _PARK,
    "stale info": "The remote has moved since the last fetch. Call remote.fetch, and look at what is new.",
    "[rejected]": "The remote has work that this repository lacks. Call remote.pull first.",
    ".lock': File exists": "Another git is running, or one crashed and the user must delete that file.",
    "promisor remote": _PARTIAL,
    "lazy fetching disabled": _PARTIAL,
    "not allowed\nfatal: unable to read": _PARTIAL,
}

# This warning is left out of errors. It quotes an attributes file, and a repository's config can name any file as one.
_ATTRIBUTE_WARNING = " is not a valid attribute name: "

KEPT_BYTES = 2**16


@dataclass(frozen=True)
class Git:
    machine: Machine
    folder: str
    options: Sequence[str] = ()
    overrides: Sequence[str] = ()
    """Settings that turn off the programs which this repository's own config names."""

    @property
    def reading_argv(self) -> list[str]:
        """The words before the command, as `run` gives them."""
        return self._argv([*_READ_SETTINGS, *self.overrides])

    async def run(self, *args: str, **options: Unpack[RunOptions]) -> Completed:
        """Run with none of the repository's programs. It may add objects, but must change nothing else."""
        options["repeatable"] = True
        options["env"] = {**READ_ENVIRONMENT, **options.get("env", {})}
        return await self._run([*_READ_SETTINGS, *self.overrides], args, options)

    async def text(self, *args: str, **options: Unpack[RunOptions]) -> str:
        return decode((await self.run(*args, **options)).stdout).removesuffix("\n")

    async def lines(self, *args: str, **options: Unpack[RunOptions]) -> list[str]:
        return decode((await self.run(*args, **options)).stdout).split("\n")[:-1]

    async def fields(self, *args: str, **options: Unpack[RunOptions]) -> list[str]:
        """The output of a command that was given -z."""
        return decode((await self.run(*args, **options)).stdout).split("\0")[:-1]

    async def succeeds(self, *args: str) -> bool:
        """True for exit code 0 and False for 1. Any other code is a failure."""
        return (await self.run(*args, ok=(0, 1))).exit_code == 0

    async def apply(self, *args: str, stdin: bytes = b"", index: str | None = None) -> Completed:
        """Run as the user would: with hooks, filters, signing and the network. `index` is a file in place of git's."""
        context = self.machine.context
        options = RunOptions(
            env=ENVIRONMENT | {"GIT_INDEX_FILE": index},
            stdin=stdin,
            timeout=context.limits.job_timeout,
            max_bytes=KEPT_BYTES,
            on_stderr=context.stream,
        )
        async with context.stoppable() if _command(args) in ("fetch", "clone") else nullcontext():
            return await self._run([], args, options)

    async def _run(self, settings: Sequence[str], args: Sequence[str], options: RunOptions) -> Completed:
        ok = options.get("ok") or (0,)
        options.update({"cwd": self.folder, "ok": None})
        done = await self.machine.run([*self._argv(settings), *args], **options)
        if done.exit_code not in ok:
            # What a read printed before it failed has not been checked for protected files.
            raise failure(_command(args), done.error_text if settings else done.text + done.error_text)
        return done

    def _argv(self, settings: Sequence[str]) -> list[str]:
        return ["git", *self.options, *(word for setting in (*_COMMON_SETTINGS, *settings) for word in ("-c", setting))]


def _command(args: Sequence[str]) -> str:
    return next(word for word in args if word != "-c" and "=" not in word)


def failure(command: str, output: str) -> Failed:
    """Git's own words, without its progress meters and its advice about shell commands."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    message = "\n".join(
        line for line in lines if line.strip() and not line.startswith("hint:") and _ATTRIBUTE_WARNING not in line
    )
    hint = next((hint for sign, hint in _HINTS.items() if sign in message), "Mend what it names, then repeat the call.")
    return Failed(f"git {command} failed: {message or 'it, or one of its hooks, gave no reason.'}", hint)
