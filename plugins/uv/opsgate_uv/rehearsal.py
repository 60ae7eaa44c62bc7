"""Learning what uv would do to a project, by doing it to a stand-in. `uv add` and `uv remove` have no dry run."""

import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from opsgate import Failed, OpsError, together
from opsgate_uv.manifests import Lock
from opsgate_uv.moves import Move, reported_moves
from opsgate_uv.program import NeedsBuild
from opsgate_uv.projects import Project
from opsgate_uv.snapshots import Files, read_files

# Makes the folder "$1" again below a temporary one. Everything beside and above it is a link to the real thing, so that
# relative paths and settings resolve alike. The files named after it, which uv may write, are left out.
_MIRROR = r"""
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

# uv builds a project to learn a dynamic version, though the lock does not record it. The stand-in gets a static one.
_DYNAMIC = re.compile(rb"""^dynamic\s*=\s*\[[^\]]*["']version["'][^\]]*\]""", re.MULTILINE)
_VERSION = "9999+rehearsal"
_STATIC = f'version = "{_VERSION}"'.encode()


@dataclass(frozen=True)
class SyncPreview:
    environment: str
    action: str
    """create, replace, update or check."""
    python_version: str
    moves: list[Move]
    lock_is_current: bool


@dataclass(frozen=True)
class Rehearsal:
    files: Files
    sync: SyncPreview | None


async def preview_sync(
    project: Project, flags: Sequence[str], versions: Mapping[str, Sequence[str]], under: str = ""
) -> SyncPreview:
    """uv's own dry run."""
    refuse_if_builds_escape(project)
    done = await project.look("sync", "--dry-run", "--output-format=json", *project.target, *flags, under=under)
    report = json.loads(done.stdout)
    sync, environment = report["sync"], await project.environment()
    path, action = sync["environment"]["path"], sync["action"]
    if not project.is_script:
        path, action = environment.path, "replace" if environment.state == "broken" else action
    lock_is_current = report["lock"] is None or report["lock"]["action"] in ("check", "use")
    moves = reported_moves(sync, versions)
    return SyncPreview(path, action, sync["environment"]["python"]["version"], moves, lock_is_current)


def refuse_if_builds_escape(project: Project) -> None:
    if project.overrides_build_guard:
        raise NeedsBuild(
            "The project sets PYTHONHASHSEED for builds, so uv could not be kept from building.",
            "Reads and plans build nothing. project lock or project sync goes ahead, once approved.",
        )


async def rehearse(
    project: Project, before: Files, commands: Sequence[Sequence[str]], sync_flags: Sequence[str] | None
) -> Rehearsal:
    """The project's files after these uv commands, and what a sync would then do."""
    async with stand_in(project, _with_static_version(before)) as under:
        for command in commands:
            await project.look(*command, under=under)
        written = await read_files(project.machine, (under + path for path in before))
        files: Files = {}
        for path in before:
            data = written[under + path]
            if data and under.encode() in data:
                raise NeedsBuild(f"{path} would hold absolute paths, which differ in a rehearsal.")
            static = _STATIC + b"\n" if path == project.lock_path else _STATIC
            files[path] = data and data.replace(static, _dynamic_version(path, before[path]))
        if sync_flags is None:
            return Rehearsal(files, None)
        return Rehearsal(files, await preview_sync(project, sync_flags, Lock(files[project.lock_path]).versions, under))


async def from_lock(project: Project, *words: str, current: bool = False) -> str:
    """What a uv command prints about the lock, which with `current` must not be stale. A missing one is rehearsed."""
    if project.has_lock:
        if current:
            refuse_if_builds_escape(project)
        return (await project.look(*words, *project.target, "--locked" if current else "--frozen")).text
    project.uv.context.note("There is no lock file, so these versions were resolved just now.")
    files = await read_files(project.machine, project.definition)
    async with stand_in(project, _with_static_version(files)) as under:
        text = (await project.look(*words, *project.target, under=under)).text
    return text.replace(under, "").replace(f" v{_VERSION}", "")


@asynccontextmanager
async def stand_in(project: Project, files: Files) -> AsyncIterator[str]:
    """A folder `under` which the project exists again, with these files as its own."""
    refuse_if_builds_escape(project)
    machine = project.machine
    under = (await machine.shell(_MIRROR, project.folder, *files)).text
    if "/opsgate-uv." not in under:
        raise Failed(f"No temporary folder could be made on {machine.name}.", "Check TMPDIR there.")
    try:
        await together(machine.write_file(under + path, data) for path, data in files.items() if data is not None)
        yield under
    except OpsError as error:
        error.message = error.message.replace(under, "")
        raise
    finally:
        await machine.run(["rm", "-rf", "--", under])


def _dynamic_version(path: str, data: bytes | None) -> bytes:
    """The `dynamic` line, if it holds the version and nothing else that resolving needs."""
    found = _DYNAMIC.search(data) if data and path.endswith("/pyproject.toml") else None
    return found[0] if found and not re.search(rb"dependencies|requires-python", found[0]) else b""


def _with_static_version(files: Files) -> Files:
    lines = {path: _dynamic_version(path, data) for path, data in files.items()}
    return {
        path: data.replace(lines[path], _STATIC, 1) if data and lines[path] else data for path, data in files.items()
    }
