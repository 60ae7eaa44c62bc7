"""A project as it was: what a failed change goes back to, and what an undo restores."""

import hashlib
import posixpath
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from pydantic import Field

from opsgate import (
    ConnectionLost,
    Context,
    Failed,
    FileChange,
    Machine,
    OpsError,
    Plan,
    Result,
    Undo,
    file_diff,
    together,
)
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.package_changes import changes_between, describe_changes
from opsgate_uv.project.venv import read_environment
from opsgate_uv.tool import tool

Files = dict[str, bytes | None]
"""Contents by path. None stands for a file that does not exist."""


async def read_files(machine: Machine, paths: Iterable[str]) -> Files:
    paths = list(paths)
    return dict(zip(paths, await together(map(machine.read_file, paths)), strict=True))


async def write_files(machine: Machine, files: Files) -> None:
    change = await FileChange.to(machine, files)
    await change.apply()


def digest(files: Files) -> list[str]:
    return [f"{path} {'absent' if data is None else hashlib.sha256(data).hexdigest()}" for path, data in files.items()]


def file_effects(before: Files, after: Files) -> list[str]:
    return [
        f"{'create' if before[path] is None else 'delete' if data is None else 'edit'} {path}"
        for path, data in after.items()
        if data != before[path]
    ]


def project_diff(context: Context, before: Files, after: Files) -> str | None:
    """Lock files are left out: the list of package changes says more in fewer words."""
    diffs = [
        file_diff(context, before[path] or b"", data or b"", path, path, context_lines=1)
        for path, data in after.items()
        if not path.endswith(".lock")
    ]
    return "".join(diffs).removesuffix("\n") or None


def plan_files(project: Project, before: Files, after: Files, result: Result) -> Plan:
    """A change that only writes files."""
    machine = project.machine
    snapshot = ProjectSnapshot(root=project.root, folder=project.folder, lock=project.locks[0], files=before)
    return Plan(
        file_effects(before, after),
        partial(write_files, machine, after),
        undo=snapshot,
        basis=[*digest(before), *digest(after)],
        locks=project.locks,
        diff=project_diff(machine.context, before, after),
        result=result,
    )


async def uninstall(uv: Uv, root: str, names: Iterable[str]) -> None:
    if names := sorted(names):
        await uv.apply("pip", "uninstall", "--python=.venv/bin/python", "--", *names, cwd=root)


@tool.undo("project")
class ProjectSnapshot(Undo):
    root: str
    folder: str
    lock: str
    """The name under which changes to this project wait for each other."""
    files: dict[str, bytes | None]
    packages: dict[str, str] | None = None
    """What was in .venv, or None to leave it alone."""
    had_environment: bool = True
    sync_flags: list[str] = Field(default_factory=list)

    async def fingerprint(self, machine: Machine) -> str:
        parts = digest(await self._files_now(machine))
        if self.packages is not None:
            environment = await read_environment(machine, self.root)
            parts += [environment.state, repr(environment.packages)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    async def plan(self, machine: Machine, after: str | None) -> Plan:
        now = await self._files_now(machine)
        effects = file_effects(now, self.files)
        if self.packages is not None:
            environment = await read_environment(machine, self.root)
            effects += describe_changes([], changes_between(environment.packages, self.packages))
            if not self.had_environment and environment.state in ("ok", "broken"):
                effects.append(f"delete {environment.path}")
        return Plan(
            effects,
            partial(self.restore, machine),
            basis=[await self.fingerprint(machine)],
            locks=[self.lock],
            diff=project_diff(machine.context, now, self.files),
        )

    async def restore(self, machine: Machine) -> None:
        await write_files(machine, self.files)
        if self.packages is None:
            return
        try:
            await self._restore_environment(Uv(machine), self.packages)
        except Failed as error:
            message = f"The files are back, but the environment is not: {error.message}"
            raise Failed(message, "env repair brings it in line with them.") from error

    @asynccontextmanager
    async def guard(self, machine: Machine) -> AsyncIterator[None]:
        """Go back to this if the block fails, times out or is cancelled."""
        try:
            yield
        except ConnectionLost:
            raise  # uv may still be running there; the undo remains
        except BaseException as error:
            try:
                await self.restore(machine)
                outcome = "The project is as it was before the call."
            except OpsError as second:
                outcome = f"Putting the project back failed too. {second.message} {second.hint}"
            if isinstance(error, OpsError):
                error.hint = f"{outcome} {error.hint}".strip()
            raise

    async def _files_now(self, machine: Machine) -> Files:
        for path in (self.root, *self.files):
            await machine.confine(path)
        return await read_files(machine, self.files)

    async def _restore_environment(self, uv: Uv, wanted: Mapping[str, str]) -> None:
        environment = await read_environment(uv.machine, self.root)
        if not self.had_environment:
            if environment.state in ("ok", "broken"):
                await uv.machine.run(["rm", "-rf", "--", environment.path], timeout=uv.context.limits.job_timeout)
            return
        lock_file = self.files.get(posixpath.join(self.root, "uv.lock"))
        lock = LockFile(lock_file)
        if lock_file is not None and wanted.items() - environment.packages.items():
            await uv.apply("sync", "--frozen", "--inexact", *self.sync_flags, cwd=self.folder)
            environment = await read_environment(uv.machine, self.root)
        if members := sorted((wanted.keys() - environment.packages.keys()) & lock.members):
            await uv.apply("sync", "--frozen", "--inexact", *(f"--package={name}" for name in members), cwd=self.root)
            environment = await read_environment(uv.machine, self.root)
        await uninstall(uv, self.root, environment.packages.keys() - wanted.keys())
        missing = dict(sorted(wanted.items() - environment.packages.items()))
        # An index may hold a stranger's package under the name of one that comes from a folder or a repository.
        for name in sorted(missing.keys() & (lock.members | lock.sources.keys())):
            uv.context.note(f"{name} is not back at {missing.pop(name)}: it comes from its source, not from an index.")
        # What was installed by hand, or differed from the lock, can come only from an index.
        if rest := [f"{name}=={version}" for name, version in missing.items()]:
            await uv.apply("pip", "install", "--python=.venv/bin/python", "--no-deps", "--", *rest, cwd=self.root)
