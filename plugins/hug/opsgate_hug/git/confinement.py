"""Holding the folders, files and local remotes that a change would use to the roots and the `path` rules."""

import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote

from opsgate import Denied, Failed, Machine, is_within
from opsgate_hug.git.repo import Repo, require_normal_paths

_IS_FREE = '[ ! -e "$1" ] || { [ -d "$1" ] && [ -z "$(ls -A "$1")" ]; }'


async def exists(machine: Machine, path: str, test: str = "-e") -> bool:
    return (await machine.run(["test", test, path], ok=(0, 1))).exit_code == 0


def record_paths(repo: Repo, paths: Iterable[str]) -> None:
    """Have `path` rules bind the call by these files. Git never follows a symlink, so their paths are real."""
    repo.machine.paths.update(f"{repo.root}/{path}" for path in paths)


async def secret_files(repo: Repo, paths: Iterable[str]) -> list[str]:
    """The keys, password files and opsgate's own files among these. Unlike `Repo.protected`, it ignores rules."""
    paths, roots = list(paths), await repo.machine.roots()
    require_normal_paths(paths)
    return [path for path in paths if roots.refusal(f"{repo.root}/{path}", read_only=True)]


async def gateway_files(repo: Repo, paths: Iterable[str]) -> list[str]:
    """The files of opsgate's own config and state among these. Case is ignored, as macOS ignores it."""
    private = [own.lower() for own in (await repo.machine.roots()).private]
    return [path for path in paths if any(is_within(f"{repo.root}/{path}".lower(), own) for own in private)]


async def confine_folder(machine: Machine, path: str, start: str = "") -> str:
    real = await machine.confine(path if path.startswith("~") else posixpath.join(start, path))
    if ".git" in real.lower().split("/"):
        raise Denied(f"{real} is part of git's own folder.", "Choose a folder outside .git.")
    return real


async def new_folder(machine: Machine, path: str, start: str = "") -> str:
    """A missing or empty folder inside the roots, which a checkout may fill."""
    real = await confine_folder(machine, path, start)
    if any(is_within(own, real) for own in (await machine.roots()).private):
        raise Denied(f"opsgate's own config or state would lie inside {real}.", "Choose another folder.")
    if (await machine.shell(_IS_FREE, real, ok=(0, 1))).exit_code:
        raise Failed(f"{real} already exists and is not empty.", "Choose another folder.")
    return real


async def confine_url(machine: Machine, url: str, start: str = "") -> str:
    """The URL to give to git. One that names a folder on this host must be inside the roots, like any repository."""
    if url.startswith("file://"):
        path = "/" + unquote(url.removeprefix("file://")).partition("/")[2]
    elif re.match("[^/]*:", url):  # git's own test for a host or a scheme
        return url
    else:
        path = url if url.startswith("~") else posixpath.join(start, url)
    real = await machine.confine(path)
    for folder in (real, f"{real}.git"):  # git tries both
        if await exists(machine, folder, "-d"):
            await Repo.open(machine, folder)
    return url if url.startswith("file://") else real
