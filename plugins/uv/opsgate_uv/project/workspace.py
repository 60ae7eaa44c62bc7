"""The members of a workspace, for `path` rules."""

import posixpath

from opsgate import Machine
from opsgate_uv.project.manifests import Manifest

# Prints each folder with a pyproject.toml that matches one of the patterns.
_MATCH_FOLDERS = r"""
IFS=
for pattern do
  for folder in $pattern; do [ -f "$folder/pyproject.toml" ] && printf '%s\0' "$folder"; done
done
exit 0
"""
_MOST_LEVELS = 6
"""How many folders deep `**` is followed, since sh does not know it."""


async def touch_members(machine: Machine, root: str, manifest: Manifest) -> None:
    """Members share one lock and one environment, so a change to either concerns them all."""
    patterns = dict.fromkeys(
        pattern.removeprefix("./").rstrip("/").replace("**", "/".join(["*"] * levels))
        for pattern in manifest.strings("tool", "uv", "workspace", "members")
        for levels in range(1, _MOST_LEVELS + 1)
    )
    if patterns:
        found = (await machine.shell(_MATCH_FOLDERS, *patterns, cwd=root)).text.split("\0")[:-1]
        await machine.touch(*(posixpath.join(root, folder) for folder in found if manifest.has_member(folder)))
