"""Searching /etc, `compose_paths` and stacks' folders for what has changed, without containers' churning data."""

import asyncio
import math
import posixpath
import re
import shlex
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from opsgate import is_within
from opsgate_homelab.actions.scout.changes.results import HostChanges
from opsgate_homelab.compose.store import load_records
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.settings import SYNAPSE_COMPOSE_PATHS, HomelabHost
from opsgate_homelab.system.formatting import clipped, counted
from opsgate_homelab.system.scripts import ScriptOutput, run_scripts

ETC = "/etc"
DEPTH = 6
DATA_DEPTH = 3
MOST_ENTRIES = 3000
SEARCH_SECONDS = 10

# A name with a line break could pass for another entry. Its folder shows as changed instead.
_NOT_ENTERED = (".git", ".zfs", ".snapshots", ".venv", "node_modules", "__pycache__", ".cache", "cache", "logs", "*\n*")
_CHURNS = (
    *("*.log", "*.log.*", "*.db", "*.sqlite*", "*-wal", "*-shm", "*-journal", "*.pid", "*.lock", "*.sock", "*.tmp"),
    *("*.swp", "*~", "*-", "ld.so.cache", "mtab", "adjtime", "fake-hwclock.data", "zpool.cache", ".updated"),
    *(".rrd", ".version", ".members", ".vmlist", ".clusterlog", "lrm_status"),  # Proxmox's, in /etc/pve
)
_SETTINGS = (
    *("*.yaml", "*.yml", "*.toml", "*.conf", "*.cfg", "*.cnf", "*.ini", "*.env", "*.sh"),
    *("Caddyfile", "Dockerfile", "config.*", "settings.*"),
)
"""All that counts in a folder that a container writes to."""

# An older BusyBox knows only the time of the last write, which a move or an unpacked file does not set.
_CHOOSE_TEST = "newer=-cmin; find / -maxdepth 0 -cmin -1 >/dev/null 2>&1 || newer=-mmin"
_PRINT = "-exec stat -c '%Z %Y %f %n' {} +"
_ENTRY = re.compile(r"(\d+) (-?\d+) ([0-9a-f]+) (/.*)")
_REFUSAL = re.compile(r"find: '?(/.*?)'?: Permission denied")
_REAL_PATHS = r"""for path do
  if cd -P "$path" 2>/dev/null; then printf '%s\0' "$PWD"; else printf '\0'; fi
done"""


class ChangedFile(NamedTuple):
    path: str
    at: int
    was_written: bool
    """If not, it was moved there, unpacked, or given another owner or mode."""
    is_folder: bool
    start: str
    """The folder that was searched."""
    top: str
    """Its stack's folder, or else `start`."""


async def search_files(changes: HostChanges, containers: Sequence[ContainerSummary]) -> list[ChangedFile]:
    """Only those that the call may read."""
    machine = changes.machine
    roots, records = await machine.roots(), await load_records(machine)
    wanted = {_full(path, roots.home): path for path in machine.host.keys(HomelabHost).compose_paths}
    running = {folder for row in containers for folder in row.folders}
    stacks = running | {record.source.folder for record in records if record.source.folder}
    written = {m.source for row in containers for m in row.mounts if m.type == "bind" and m.writable}
    # Only those inside a searched folder are looked at, so that a hung share elsewhere holds up nothing.
    written = {path for path in written if any(is_within(path, top) for top in (ETC, *wanted, *stacks))}
    real = await _real_folders(changes, {ETC, *wanted, *stacks, *written})
    missing = [path for path in (*wanted, *sorted(running)) if path not in real and path not in SYNAPSE_COMPOSE_PATHS]
    if missing:
        changes.unseen[f"files in {clipped(', '.join(missing))}"] = "missing, or closed to the user"
    real_stacks = {real[path] for path in stacks if path in real}
    tops = _outermost({real[path] for path in (ETC, *wanted) if path in real} | real_stacks)
    # A manager such as Dockge mounts the folder above the stacks, and that is no data.
    data = _outermost(
        folder
        for folder in {real[path] for path in written if path in real} - {real.get(ETC, ETC)}
        if not any(is_within(stack, folder) and stack != folder for stack in real_stacks)
    )
    starts = await _within_roots(changes, tops, [*roots.roots, *roots.read_roots])
    scripts = {start: _script(changes, start, data) for start in starts}
    outputs = await run_scripts(machine, scripts, SEARCH_SECONDS) if scripts else {}
    found = await _readable(changes, outputs, sorted({*real_stacks, *tops, *starts}, key=len, reverse=True))
    return [each for each in found if each.at >= changes.start]


def _full(path: str, home: str) -> str:
    return posixpath.normpath(posixpath.join(home, "" if path == "~" else path.removeprefix("~/")))


def _outermost(folders: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for folder in sorted(folders):
        if not any(is_within(folder, other) for other in kept):
            kept.append(folder)
    return kept


async def _real_folders(changes: HostChanges, paths: Collection[str]) -> dict[str, str]:
    """It leaves out what is no folder, or cannot be entered."""
    ordered = sorted(paths)
    done = await changes.machine.shell(_REAL_PATHS, *ordered, timeout=SEARCH_SECONDS)
    return {path: real for path, real in zip(ordered, done.text.split("\0"), strict=False) if real}


async def _within_roots(changes: HostChanges, tops: Sequence[str], roots: Sequence[str]) -> list[str]:
    """Of a folder that is not inside the roots, those of the roots that are inside it."""
    outside = [top for top in tops if not any(is_within(top, root) for root in roots)]
    if outside:
        changes.unseen[f"files in {clipped(', '.join(outside))}"] = "outside the read_roots"
    inner = [root for root in roots if any(is_within(root, top) for top in outside)]
    return _outermost({*tops, *inner} - set(outside))


def _script(changes: HostChanges, start: str, data: Sequence[str]) -> str:
    """The window is given as an age, which holds whatever the host's clock says."""

    def any_of(test: str, patterns: Iterable[str]) -> str:
        return rf"\( {' -o '.join(f'{test} {shlex.quote(pattern)}' for pattern in patterns)} \)"

    minutes = math.ceil((time.time() - changes.start) / 60) + 1
    its_data = [folder for folder in data if is_within(folder, start)]
    skipped = any_of("-name", _NOT_ENTERED)
    changed = f"$newer -{minutes} ! {any_of('-name', _CHURNS)}"
    finds = []
    if start not in its_data:
        literal = [re.sub(r"[][*?\\]", r"\\\g<0>", folder) for folder in its_data]
        in_data = f"{any_of('-path', literal)} -prune -o" if literal else ""
        finds.append(f"find {shlex.quote(start)} -maxdepth {DEPTH} {skipped} -prune -o {in_data} {changed} {_PRINT}")
    if its_data:
        tests = f"{skipped} -prune -o {any_of('-name', _SETTINGS)} -type f {changed}"
        finds.append(f"find {shlex.join(its_data)} -maxdepth {DATA_DEPTH} {tests} {_PRINT} 2>/dev/null")
    return f"{_CHOOSE_TEST}\n{{ {'; '.join(finds)}; }} 2>&1 | sort -rn | head -n {MOST_ENTRIES}"


async def _readable(changes: HostChanges, outputs: dict[str, ScriptOutput], tops: Sequence[str]) -> list[ChangedFile]:
    """`tops` come longest first."""
    machine = changes.machine
    found: list[ChangedFile] = []
    barred: list[ChangedFile] = []
    closed: list[str] = []
    for start, output in outputs.items():
        if not output.ok:
            changes.unseen[f"files in {start}"] = output.reason
        elif len(output.lines) >= MOST_ENTRIES:
            changes.unseen[f"older files in {start}"] = f"only the newest {MOST_ENTRIES} were read"
        for number, line in enumerate(output.lines):
            if (entry := _ENTRY.fullmatch(line)) and is_within(path := entry[4], start):
                at, is_folder = int(entry[1]), int(entry[3], 16) >> 12 == 4
                top = next(top for top in tops if is_within(path, top))
                file = ChangedFile(path, at, int(entry[2]) >= changes.start, is_folder, start, top)
                (found if await machine.may_read(path) else barred).append(file)
            elif (refusal := _REFUSAL.fullmatch(line)) and await machine.may_read(refusal[1]):
                closed.append(refusal[1])
            if number % 100 == 0:
                await asyncio.sleep(0)
    if any(file.at >= changes.start for file in barred):
        changes.unseen["some changed files"] = "protected, or barred by policy"
    if closed:
        such_as = ", ".join(sorted(closed, key=lambda path: (is_within(path, ETC), path))[:2])
        changes.unseen[f"{counted(len(closed), 'folder')}, such as {such_as}"] = "closed to the user"
    # A folder whose time a barred file explains must not seem to have lost an entry.
    explained = {posixpath.dirname(file.path) for file in barred}
    return [file for file in found if not (file.is_folder and file.path in explained)]
