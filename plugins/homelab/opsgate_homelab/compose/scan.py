"""Searching `compose_paths` for projects that have no containers."""

import json
import posixpath
import re
import time
from dataclasses import dataclass, field

from opsgate import Executor, Host, TimedOut, together
from opsgate_homelab.compose.source import FILE_NAMES, ComposeOperationError, Source, compose
from opsgate_homelab.compose.store import load_records
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.settings import SYNAPSE_COMPOSE_PATHS, HomelabHost, HomelabSettings

DEPTH = 3

# It prints records of three NUL-ended fields: a kind, a path, and the lines that may name the project.
# Folders that `find` may not enter are mostly containers' data, so its exit code is ignored.
_SCAN = rf"""
describe='for file do
  d=${{file%/*}}
  printf "project\0%s\0" "$d"
  grep -sh "^name:" "$file" "$d"/*compose.override.y*ml
  grep -shE "^(export +)?COMPOSE_(PROJECT_NAME|FILE) *=" "$d/.env"
  printf "\0"
done'
while [ "$1" != -- ]; do [ -e "$1" ] || printf 'gone\0%s\0\0' "$1"; shift; done
shift
for p do
  case $p in /*) ;; "~") p=$HOME ;; "~/"*) p=$HOME/${{p#??}} ;; *) p=$HOME/$p ;; esac
  if [ -d "$p" ] && [ -r "$p" ] && [ -x "$p" ]; then
    find -L "$p" -maxdepth {DEPTH} \( -name .git -o -name node_modules -o -name .zfs -o -name '*.before-move*' \) \
      -prune -o \
      -type f \( -name {" -o -name ".join(FILE_NAMES)} \) -exec sh -c "$describe" sh {{}} +
  else
    printf 'unreadable\0%s\0\0' "$p"
  fi
done
exit 0
"""
_PLAIN_NAME = re.compile(r"""name: *["']?([a-z0-9][a-z0-9_-]*)["']?\s*(#.*\s*)?""")
_HARMLESS = ("Permission denied", "loop", "No such file", "symbolic links")


@dataclass
class Scan:
    sources: list[Source] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)
    """Files of remembered projects that are no longer there."""
    problems: list[str] = field(default_factory=list)


class _Cache:
    def __init__(self, host: Host, executor: Executor) -> None:
        self.scan = Scan()
        self.expires = 0.0


def folder_name(folder: str) -> str:
    """The name that Compose gives a project whose files name none."""
    return re.sub("[^a-z0-9_-]", "", posixpath.basename(folder).lower()).lstrip("_-")


def main_file(source: Source) -> str:
    return posixpath.join(source.folder, *source.files[:1])


async def resolve_project_name(engine: Engine, source: Source) -> str:
    """The name as Compose itself works it out, from the files, `.env` and the folder."""
    done = await compose(engine, source, ["config", "--format=json"])
    return str(json.loads(done.stdout)["name"])


async def cached_scan(engine: Engine, *, fresh: bool = False) -> Scan:
    """The host's last scan, made anew when it has expired or with `fresh`."""
    machine = engine.machine
    cache = machine.keep(_Cache)
    if fresh or time.monotonic() >= cache.expires:
        cache.scan = await _scan(engine)
        cache.expires = time.monotonic() + machine.context.settings(HomelabSettings).compose_cache_seconds
    for problem in cache.scan.problems:
        machine.context.note(f"On {machine.name}, {problem}")
    return cache.scan


async def _scan(engine: Engine) -> Scan:
    machine, scan = engine.machine, Scan()
    paths = machine.host.keys(HomelabHost).compose_paths
    remembered = [main_file(record.source) for record in await load_records(machine) if record.source.folder]
    if not (paths or remembered):
        return scan
    try:
        done = await machine.shell(_SCAN, *remembered, "--", *paths, env={"LC_ALL": "C"})
    except TimedOut:
        return Scan(problems=["the search of compose_paths took too long, as on a hung mount, and was left out."])
    complaints = [line for line in done.error_text.splitlines() if not any(words in line for words in _HARMLESS)]
    if complaints:
        scan.problems.append(f"the search of compose_paths is incomplete: {complaints[0]}")
    name_lines: dict[str, str] = {}
    fields = done.text.split("\0")
    for kind, path, lines in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        if kind == "gone":
            scan.gone.add(path)
        elif kind == "unreadable":
            if path not in SYNAPSE_COMPOSE_PATHS:
                scan.problems.append(f"{path} of compose_paths is missing or cannot be read, and was not searched.")
        else:
            folder = posixpath.normpath(path)
            name_lines[folder] = name_lines.get(folder, "") + lines
    folders = sorted(name_lines)
    names = await together(_project_name(engine, folder, name_lines[folder]) for folder in folders)
    scan.sources = [Source(name=name, folder=folder) for name, folder in zip(names, folders, strict=True)]
    return scan


async def _project_name(engine: Engine, folder: str, lines: str) -> str:
    """Starting Compose for each folder would be slow, so it is asked only where `lines` hold no literal name."""
    if plain := _PLAIN_NAME.fullmatch(lines):
        return plain[1]
    try:
        return await resolve_project_name(engine, Source(name="", folder=folder)) if lines else folder_name(folder)
    except ComposeOperationError:  # any action on the project will show this error
        return folder_name(folder)
