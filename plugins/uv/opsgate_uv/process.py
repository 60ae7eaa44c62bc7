"""Running uv on a host, and turning its failures into opsgate's errors."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from typing import Unpack

from opsgate import (
    EXTRA_PATH,
    Completed,
    Failed,
    Machine,
    MissingProgram,
    OpsError,
    Result,
    RunOptions,
    TimedOut,
    together,
)

HOW_TO_INSTALL = (
    "Install it there with `curl -LsSf https://astral.sh/uv/install.sh | sh`, `pipx install uv` or `brew install uv`."
)

_UNSET_VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "UV_PROJECT", "UV_PROJECT_ENVIRONMENT"),
    *("UV_WORKING_DIR", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_ISOLATED", "UV_NO_PROJECT", "UV_VENV_CLEAR"),
    *("UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC", "UV_DEV"),
)
"""Variables that would point uv at another project or environment, or make a command do something else."""

_BASE_ENVIRONMENT = {**dict.fromkeys(_UNSET_VARIABLES), "NO_COLOR": "1", "UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"}

ALLOW_DOWNLOADS = {"UV_PYTHON_DOWNLOADS": None}
PYTHON_FOLDERS = (["python", "dir"], ["python", "dir", "--bin"])

# Reads and plans must run no build backend. `--no-build` does not do that: it still runs the project's own backend,
# and it makes the resolver pick other versions. So PYTHONHASHSEED gets an invalid value, with which Python refuses to
# start. uv can still inspect interpreters, because it runs them with -I, which ignores the variable.
_NO_BUILDS = {"PYTHONHASHSEED": "no builds", "UV_NO_BUILD_ISOLATION": "1"}

_NAME = r"([a-z0-9][a-z0-9._-]*[a-z0-9]|[a-z])"
_PACKAGE_IN_CONFLICT = re.compile(
    rf"(?:versions? of|depends? on|you require) {_NAME}(?: and {_NAME}(?=[,.]))?"
    rf"|(?<![\w.:/-]){_NAME}(?:\[[^]]*\])?(?:\{{[^}}]*\}})?(?:[<>=!~]=?\d| was not found| depends on)"
)
_NOT_PACKAGES = {"project", "workspace", "one", "all", "itself", "python_full_version", "python_version"}


class NeedsBuild(Failed):
    """uv could answer only by running a build backend, which reads and plans never do."""


class StaleLock(Failed):
    def __init__(self) -> None:
        super().__init__("The lock file is stale: it no longer matches the requirements.", "project lock updates it.")


class ResolutionConflict(Result):
    packages: list[str]
    """The packages that uv's explanation names."""


class Uv:
    """uv on one host. Commands that concern no project run in /, where no project's settings apply."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.context = machine.context

    @property
    def program(self) -> str:
        if not self.machine.host.is_local:
            return "uv"
        from uv import find_uv_bin

        path = os.pathsep.join([os.environ.get("PATH") or os.defpath, *map(os.path.expanduser, EXTRA_PATH)])
        return shutil.which("uv", path=path) or find_uv_bin()

    async def query(
        self, *words: str, cwd: str = "/", env: Mapping[str, str | None] | None = None, ok: Collection[int] = (0,)
    ) -> Completed:
        """Run a command for a read or a plan, in which nothing can be built."""
        limit = self.context.limits.timeout if self.context.effect == "read" else self.context.limits.job_timeout
        done = await self.run(words, cwd=cwd, env={**_NO_BUILDS, **(env or {})}, timeout=limit)
        if done.exit_code not in ok and "PYTHONHASHSEED" in done.error_text:
            package = re.search(r"Failed to [^`\n]*`([\w.-]+)", done.error_text)
            raise NeedsBuild(
                f"uv would have to build {package[1] if package else 'a package'} to learn its dependencies.",
                "Reads and plans build nothing. project lock or project sync builds it, once approved.",
            )
        return _checked(done, ok)

    async def apply(self, *words: str, cwd: str = "/", env: Mapping[str, str | None] | None = None) -> Completed:
        """Run a command that changes something, with its output as progress."""
        limit = self.context.limits.job_timeout
        return _checked(await self.run(words, cwd=cwd, env=env or {}, timeout=limit, on_stderr=self.context.stream))

    async def touch_folders(self, *commands: Sequence[str]) -> None:
        """Have `path` rules bind the call by the folders that these commands print, such as `tool dir`."""
        answers = await together(self.query(*words) for words in commands)
        await self.machine.touch(*(done.text.rstrip("\n") for done in answers))

    async def install_python(self, request: str) -> None:
        await self.apply("python", "install", "--", request, env=ALLOW_DOWNLOADS)

    async def run(self, words: Sequence[str], **options: Unpack[RunOptions]) -> Completed:
        """Run uv, whatever its exit code. It downloads no Python unless `env` includes `ALLOW_DOWNLOADS`."""
        options["env"] = {**_BASE_ENVIRONMENT, "UV_PYTHON_DOWNLOADS": "never", **options.get("env", {})}
        options["ok"] = None
        try:
            return await self.machine.run([self.program, *words], **options)
        except MissingProgram as error:
            raise MissingProgram(f"uv is not installed on {self.machine.name}.", HOW_TO_INSTALL) from error
        except TimedOut as error:
            if words[0] not in ("run", "tool"):
                error.hint = "An index may not be answering. If the work is only slow, raise `limits` in the config."
            raise


def _checked(done: Completed, ok: Collection[int] = (0,)) -> Completed:
    if done.exit_code not in ok:
        raise failure(done.error_text or f"uv exited with code {done.exit_code} and printed nothing.")
    return done


def failure(stderr: str) -> OpsError:
    """uv's own explanation, without its progress lines and its advice to skip the check that failed."""
    start = re.search(r"^(error: |\s*× )", stderr, re.MULTILINE)  # noqa: RUF001
    explanation = stderr[start.end() :] if start else stderr
    lines = explanation.splitlines()
    message = "\n".join(line.strip() for line in lines if line.strip() and "provide the `--frozen` flag" not in line)
    if "No solution found" in message:
        named = (
            name
            for match in _PACKAGE_IN_CONFLICT.findall(message)
            for name in match
            if name and name not in _NOT_PACKAGES
        )
        packages = list(dict.fromkeys(named))
        return Failed(
            message,
            "Correct, loosen or remove one of these requirements.",
            result=ResolutionConflict(packages=packages),
        )
    if "No interpreter found" in message:
        return Failed(message.partition("\nhint:")[0], "python install fetches a Python, and python pin picks another.")
    if message.startswith(("unexpected argument", "unrecognized subcommand")):
        return Failed(message.partition("\n")[0], "That host's uv is too old: opsgate needs 0.13. Try self update.")
    if "needs to be updated" in message:
        return StaleLock()
    if "Failed to fetch" in message:
        return Failed(message, "Check the index's address and credentials, and the host's network.")
    return Failed(message)
