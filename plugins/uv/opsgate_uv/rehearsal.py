"""Learning what uv would do to a project, by doing it to a stand-in. `uv add` and `uv remove` have no dry run."""

import json
import re
from collections.abc import AsyncIterator, Sequence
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
_STAND_IN = b'version = "9999+rehearsal"'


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


async def preview_sync(project: Project, flags: Sequence[str], lock: Lock, under: str = "") -> SyncPreview:
    """uv's own dry run."""
    refuse_if_builds_escape(project)
    done = await project.look("sync", "--dry-run", "--output-format=json", *project.target, *flags, under=under)
    report = json.loads(done.stdout)
    sync, environment = report["sync"], await project.environment()
    path, action = sync["environment"]["path"], sync["action"]
    if not project.is_script:
        path, action = environment.path, "replace" if environment.state == "broken" else action
    lock_is_current = report["lock"] is None or report["lock"]["action"] in ("check", "use")
    moves = reported_moves(sync, lock.versions)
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
    dynamic = {path: found[0] for path, data in before.items() if (found := _only_dynamic_version(path, data))}
    start = {path: data and _swap(data, dynamic.get(path), _STAND_IN) for path, data in before.items()}
    async with stand_in(project, start) as under:
        for command in commands:
            await project.look(*command, under=under)
        written = await read_files(project.machine, (under + path for path in before))
        files: Files = {}
        for path in before:
            data = written[under + path]
            if data and under.encode() in data:
                raise NeedsBuild(f"{path} would hold absolute paths, which differ in a rehearsal.")
            original = _STAND_IN + b"\n" if path == project.lock_path else _STAND_IN
            files[path] = data and data.replace(original, dynamic.get(path, b""))
        if sync_flags is None:
            return Rehearsal(files, None)
        return Rehearsal(files, await preview_sync(project, sync_flags, Lock(files[project.lock_path]), under))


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


def _only_dynamic_version(path: str, data: bytes | None) -> re.Match[bytes] | None:
    found = _DYNAMIC.search(data) if data and path.endswith("/pyproject.toml") else None
    return None if found and re.search(rb"dependencies|requires-python", found[0]) else found


def _swap(data: bytes, old: bytes | None, new: bytes) -> bytes:
    return data.replace(old, new, 1) if old else data
