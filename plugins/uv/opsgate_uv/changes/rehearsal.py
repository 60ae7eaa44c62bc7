"""Running uv on a temporary copy of a project to see what it would do, since `uv add` and `remove` have no dry run."""

import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from opsgate import Failed, OpsError, together
from opsgate_uv.changes.files import Files, read_files
from opsgate_uv.changes.line_endings import after_uv_edit, plain
from opsgate_uv.process import NeedsBuild
from opsgate_uv.project.discovery import Project
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.package_changes import PackageChange, reported_changes

# Recreates the path "$1" below a new temporary folder, and prints that folder. Everything in, beside and above "$1"
# is a symlink to the real thing, so that relative paths and settings resolve as they do in the project. The other
# arguments are the files that uv may write, which get no symlink.
_MAKE_COPY = r"""
t=$(mktemp -d "${TMPDIR:-/tmp}/opsgate-uv.XXXXXX") && t=$(cd "$t" && pwd -P) || exit
trap 'rm -rf "$t"' EXIT
trap 'exit 1' HUP INT TERM
d= rest=${1#/}/
shift
while :; do
  find "$d/." ! -name . -prune -exec sh -c 'ln -s "$@" "$0"' "$t$d/" {} + 2>/dev/null
  [ -n "${rest#/}" ] || break
  d=$d/${rest%%/*} rest=${rest#*/}
  rm -f "$t$d" && mkdir "$t$d" || exit
done
for f do rm -f "$t$f" || exit; done
trap - EXIT
printf %s "$t"
"""

# uv builds a project to learn a dynamic version, though the lock does not record it. The copy gets a static one.
_DYNAMIC_LINE = re.compile(rb"""^dynamic\s*=\s*\[[^\]]*["']version["'][^\]]*\]""", re.MULTILINE)
_MADE_UP_VERSION = "9999+rehearsal"
_STATIC_LINE = f'version = "{_MADE_UP_VERSION}"'.encode()


@dataclass(frozen=True)
class SyncPreview:
    environment: str
    action: str
    """create, replace, update or check."""
    python_version: str
    changes: list[PackageChange]
    lock_is_current: bool


@dataclass(frozen=True)
class Rehearsal:
    files: Files
    sync: SyncPreview | None


async def preview_sync(
    project: Project, flags: Sequence[str], versions: Mapping[str, Sequence[str]], copy_root: str = ""
) -> SyncPreview:
    """What `uv sync --dry-run` reports."""
    require_build_guard(project)
    done = await project.query(
        "sync", "--dry-run", "--output-format=json", *project.script_flags, *flags, copy_root=copy_root
    )
    report = json.loads(done.stdout)
    sync, environment = report["sync"], await project.environment()
    path, action = sync["environment"]["path"], sync["action"]
    if not project.is_script:
        path = environment.path
        if environment.state == "broken":
            action = "replace"
    lock_is_current = report["lock"] is None or report["lock"]["action"] in ("check", "use")
    changes = reported_changes(sync, versions)
    return SyncPreview(path, action, sync["environment"]["python"]["version"], changes, lock_is_current)


def require_build_guard(project: Project) -> None:
    if project.overrides_build_guard:
        raise NeedsBuild(
            "The project sets PYTHONHASHSEED for builds, so uv could not be kept from building.",
            "Reads and plans build nothing. project lock or project sync goes ahead, once approved.",
        )


async def rehearse(
    project: Project, before: Files, commands: Sequence[Sequence[str]], sync_flags: Sequence[str] | None
) -> Rehearsal:
    """The project's files after these uv commands, and what a sync would then do."""
    async with temporary_copy(project, _with_static_version(before)) as copy_root:
        for command in commands:
            await project.query(*command, copy_root=copy_root)
        written = await read_files(project.machine, (copy_root + path for path in before))
        files: Files = {}
        for path in before:
            data = written[copy_root + path]
            if data and copy_root.encode() in data:
                raise NeedsBuild(f"{path} would hold absolute paths, which differ in a rehearsal.")
            # Take the made-up version out again: the manifest gets its `dynamic` line back, and the lock no line.
            static = _STATIC_LINE + b"\n" if path == project.lock_path else _STATIC_LINE
            files[path] = data and data.replace(static, _dynamic_line(path, before[path]))
        if sync_flags is None:
            return Rehearsal(files, None)
        return Rehearsal(
            files, await preview_sync(project, sync_flags, LockFile(files[project.lock_path]).versions, copy_root)
        )


async def rehearse_edits(
    project: Project, before: Files, commands: Sequence[Sequence[str]], sync_flags: Sequence[str] | None
) -> Rehearsal:
    """`rehearse`, for commands that edit a manifest. It keeps its line endings and its byte-order mark."""
    manifests = {path: data for path, data in before.items() if data and path != project.lock_path}
    plain_files = before | {path: plain(data) for path, data in manifests.items()}
    rehearsal = await rehearse(project, plain_files, commands, sync_flags)
    styled = {path: after_uv_edit(data, rehearsal.files[path] or b"") for path, data in manifests.items()}
    return Rehearsal(rehearsal.files | styled, rehearsal.sync)


async def query_lock(project: Project, *words: str, current: bool = False) -> str:
    """The output of a uv command that reads the lock, such as `tree` or `export`.

    With `current`, a stale lock is an error. If there is no lock, the command runs in a temporary copy.
    """
    if project.has_lock:
        if current:
            require_build_guard(project)
        return (await project.query(*words, *project.script_flags, "--locked" if current else "--frozen")).text
    project.uv.context.note("There is no lock file, so these versions were resolved just now.")
    async with resolvable_copy(project) as copy_root:
        text = (await project.query(*words, *project.script_flags, copy_root=copy_root)).text
    return text.replace(copy_root, "").replace(f" v{_MADE_UP_VERSION}", "")


@asynccontextmanager
async def resolvable_copy(project: Project) -> AsyncIterator[str]:
    """A `temporary_copy` of the project as it is, which uv can lock without building it to learn its version."""
    files = await read_files(project.machine, project.definition_files)
    async with temporary_copy(project, _with_static_version(files)) as copy_root:
        yield copy_root


@asynccontextmanager
async def temporary_copy(project: Project, files: Files) -> AsyncIterator[str]:
    """Yields a temporary folder, below which the project's whole path exists again, with these files in it."""
    require_build_guard(project)
    machine = project.machine
    copy_root = (await machine.shell(_MAKE_COPY, project.folder, *files)).text
    if "/opsgate-uv." not in copy_root:
        raise Failed(f"No temporary folder could be made on {machine.name}.", "Check TMPDIR there.")
    try:
        await together(machine.write_file(copy_root + path, data) for path, data in files.items() if data is not None)
        yield copy_root
    except OpsError as error:
        error.message = error.message.replace(copy_root, "")
        raise
    finally:
        await machine.run(["rm", "-rf", "--", copy_root])


def _dynamic_line(path: str, data: bytes | None) -> bytes:
    """The `dynamic` line, if it holds the version and nothing else that resolving needs."""
    found = _DYNAMIC_LINE.search(data) if data and path.endswith("/pyproject.toml") else None
    return found[0] if found and not re.search(rb"dependencies|requires-python", found[0]) else b""


def _with_static_version(files: Files) -> Files:
    changed = dict(files)
    for path, data in files.items():
        if data and (line := _dynamic_line(path, data)):
            changed[path] = data.replace(line, _STATIC_LINE, 1)
    return changed
