"""Requirements that name paths, and files of requirements: keeping both inside the roots."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from opsgate import InvalidInput, Machine, NotFound
from opsgate_uv.inputs import is_path, url_of
from opsgate_uv.project.discovery import confine_from

MAX_FILES = 50
NOT_FROM_AN_INDEX = "A package comes from a URL or a path, which is not fetched before approval."

_INCLUDE = re.compile(r"(?:-[rc]|--requirements?|--constraints?)[\s=]*(.+)")
_FILE_URL = re.compile(r"(?:git\+)?file:(?://(?:localhost)?)?([^#?]*)", re.IGNORECASE)
_EXTRAS = re.compile(r"(.*?)(\[[^\]/]*\])?")


async def confine_requirements(
    machine: Machine, folder: str, requirements: Sequence[str], *, absolute: bool = False
) -> list[str]:
    """The requirements as uv should get them, once every path in them has proved to be inside the roots."""
    checked = []
    for requirement in requirements:
        url = url_of(requirement)
        if is_path(requirement) and (parts := _EXTRAS.fullmatch(requirement)):
            real = await confine_from(machine, folder, parts[1])
            # uv records a path as it is given, and a relative one keeps the project portable.
            path = real if absolute or requirement.startswith(("/", "~")) else f"./{posixpath.relpath(real, folder)}"
            requirement = path + (parts[2] or "")
        elif url and (file := _FILE_URL.match(url)):
            await confine_from(machine, folder, unquote(file[1]))
        elif url and "://" not in url:
            await confine_from(machine, folder, url)
        checked.append(requirement)
    return checked


def any_direct(requirements: Sequence[str]) -> bool:
    """Whether any of them is a direct reference: a URL or a path, rather than a name on an index."""
    return any(map(url_of, requirements))


@dataclass(frozen=True)
class RequirementsFile:
    path: str
    files: dict[str, bytes | None]
    """The contents of this file and of every file that it includes, by path."""
    is_direct: bool
    """Whether a line names a URL, a path or an index."""


async def read_requirements(machine: Machine, folder: str, name: str) -> RequirementsFile:
    """Read a requirements file and those that it includes.

    Each must be inside the roots, because uv's errors quote the lines that it cannot parse.
    """
    first = await confine_from(machine, folder, name)
    files: dict[str, bytes | None] = {}
    waiting, is_direct = [first], False
    while waiting:
        if (path := waiting.pop()) in files:
            continue
        if len(files) == MAX_FILES:
            raise InvalidInput(f"{first} includes more than {MAX_FILES} files.", "Merge some of them.")
        files[path] = data = await machine.read_file(path)
        if data is None:
            raise NotFound(f"{path} does not exist on {machine.name}.", "Check the path.")
        # PowerShell's `pip freeze >` writes UTF-16, and uv reads that too.
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")
        for line in re.sub(r"\\\r?\n", " ", text).splitlines():
            line = re.sub(r"(^|\s)(#.*|--hash[= ]\S+)", "", line).strip()
            if include := _INCLUDE.fullmatch(line):
                waiting.append(await confine_from(machine, posixpath.dirname(path), _included_path(include[1], path)))
            elif line.startswith("-") or is_path(line) or re.search("[/@$]", line):
                is_direct = True
    return RequirementsFile(first, files, is_direct)


def _included_path(include: str, path: str) -> str:
    if re.search(r"[$\\]|^\w+:", include):
        raise InvalidInput(f"{path} includes {include}, which is not a plain path.", "Include it by its path.")
    return include.strip("\"'")
