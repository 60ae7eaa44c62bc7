"""Running uv on a host, and turning its failures into ours."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from typing import Unpack

from opsgate import EXTRA_PATH, Completed, Failed, Machine, MissingProgram, OpsError, Result, RunOptions, TimedOut

HOW_TO_INSTALL = (
    "Install it there with `curl -LsSf https://astral.sh/uv/install.sh | sh`, `pipx install uv` or `brew install uv`."
)

_REDIRECTING = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "UV_PROJECT", "UV_PROJECT_ENVIRONMENT"),
    *("UV_WORKING_DIR", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_ISOLATED", "UV_NO_PROJECT", "UV_VENV_CLEAR"),
    *("UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC", "UV_DEV"),
)
"""Variables that would point uv at another project or environment, or make a command do something else."""

_USUAL = {**dict.fromkeys(_REDIRECTING), "NO_COLOR": "1", "UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"}

ALLOW_DOWNLOADS = {"UV_PYTHON_DOWNLOADS": None}

# `--no-build` still runs the project's own build backend, and makes the resolver pick other versions. Python refuses
# to start with this seed, which stops every backend; uv inspects interpreters with -I, which ignores it.
_NO_BUILDS = {"PYTHONHASHSEED": "no builds", "UV_NO_BUILD_ISOLATION": "1"}

_NAME = r"([a-z0-9][a-z0-9._-]*[a-z0-9]|[a-z])"
_CULPRITS = re.compile(
    rf"(?:versions? of|depends? on|you require) {_NAME}(?: and {_NAME}(?=[,.]))?"
    rf"|(?<![\w.:/-]){_NAME}(?:\[[^]]*\])?(?:\{{[^}}]*\}})?(?:[<>=!~]=?\d| was not found| depends on)"
)
_NOT_PACKAGES = {"project", "workspace", "one", "all", "itself", "python_full_version", "python_version"}


class NeedsBuild(Failed):
    """uv could answer only by running a build backend, which reads and plans never do."""


class Conflict(Result):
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

    async def look(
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

    async def do(self, *words: str, cwd: str = "/", env: Mapping[str, str | None] | None = None) -> Completed:
        """Run a command that changes something, with its output as progress."""
        limit = self.context.limits.job_timeout
        return _checked(await self.run(words, cwd=cwd, env=env or {}, timeout=limit, on_stderr=self.context.stream))

    async def install_python(self, request: str) -> None:
        await self.do("python", "install", "--", request, env=ALLOW_DOWNLOADS)

    async def run(self, words: Sequence[str], **options: Unpack[RunOptions]) -> Completed:
        """Run uv, whatever its exit code. It downloads a Python only where `env` lifts that."""
        options["env"] = {**_USUAL, "UV_PYTHON_DOWNLOADS": "never", **options.get("env", {})}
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
    lines = stderr[start.end() if start else 0 :].splitlines()
    said = "\n".join(line.strip() for line in lines if line.strip() and "provide the `--frozen` flag" not in line)
    if "No solution found" in said:
        named = (name for match in _CULPRITS.findall(said) for name in match if name and name not in _NOT_PACKAGES)
        packages = list(dict.fromkeys(named))
        return Failed(said, "Correct, loosen or remove one of these requirements.", result=Conflict(packages=packages))
    if "No interpreter found" in said:
        return Failed(said.partition("\nhint:")[0], "python install fetches a Python, and python pin picks another.")
    if said.startswith(("unexpected argument", "unrecognized subcommand")):
        return Failed(said.partition("\n")[0], "That host's uv is too old: opsgate needs 0.13. Try self update.")
    if "needs to be updated" in said:
        return Failed("The lock file is stale: it no longer matches the requirements.", "project lock updates it.")
    if "Failed to fetch" in said:
        return Failed(said, "Check the index's address and credentials, and the host's network.")
    return Failed(said)
