"""A project's files as bytes: reading, writing and describing them."""

import hashlib
from collections.abc import Iterable

from opsgate import Context, Denied, Failed, FileChange, Machine, file_diff, together

Files = dict[str, bytes | None]
"""Contents by path. None stands for a file that does not exist."""

# Prints the first place that the user may not write, of each path (or the nearest folder above it that exists) and,
# if it is an environment, of the folders that packages go into.
_FIND_UNWRITABLE = r"""
for p do
  until [ -e "${p:-/}" ]; do p=${p%/*}; done
  [ -f "$p/pyvenv.cfg" ] && set -- "$p"/lib/*/site-packages "$p/bin" || set -- "${p:-/}"
  for q do [ ! -e "$q" ] || [ -w "$q" ] || { printf %s "$q"; exit; }; done
done
"""


async def will_write(machine: Machine, paths: Iterable[str]) -> None:
    """For a plan that writes these paths: `path` rules bind it by them, and it fails if the user may not write one."""
    if paths := list(paths):
        await machine.touch(*paths)
        if closed := (await machine.shell(_FIND_UNWRITABLE, *paths)).text:
            raise Denied(f"The user on {machine.name} may not write {closed}.", "Change its owner or mode first.")


async def read_files(machine: Machine, paths: Iterable[str]) -> Files:
    paths = list(paths)
    return dict(zip(paths, await together(map(machine.read_file, paths)), strict=True))


async def write_files(machine: Machine, before: Files, after: Files) -> None:
    """Write the files that differ, unless any of `before` has been edited since it was read."""
    changed = differing(before, after)
    change = await FileChange.to(machine, changed) if changed else None
    if edited := differing(before, await read_files(machine, before)):
        raise Failed(f"{', '.join(edited)} was edited while the change was planned.", "Repeat the call.")
    if change:
        await change.apply()


def differing(before: Files, after: Files) -> Files:
    return {path: data for path, data in after.items() if data != before[path]}


def digest(files: Files) -> list[str]:
    return [f"{path} {'absent' if data is None else hashlib.sha256(data).hexdigest()}" for path, data in files.items()]


def file_effects(before: Files, after: Files) -> list[str]:
    return [
        f"{'create' if before[path] is None else 'delete' if data is None else 'edit'} {path}"
        for path, data in differing(before, after).items()
    ]


def project_diff(context: Context, before: Files, after: Files) -> str | None:
    """Lock files are left out: the list of package changes says more in fewer words."""
    diffs = [
        file_diff(context, before[path] or b"", data or b"", path, path, context_lines=1)
        for path, data in differing(before, after).items()
        if not path.endswith(".lock")
    ]
    return "".join(diffs).removesuffix("\n") or None
