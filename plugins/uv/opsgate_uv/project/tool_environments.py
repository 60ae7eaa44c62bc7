"""The environments of uv's tools, read from their files."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsgate import Failed, Machine
from opsgate_uv.project.installs import Installs
from opsgate_uv.project.manifests import Manifest
from opsgate_uv.project.venv import LIST_PACKAGES, installs_from, parse_facts

# Prints three NUL-ended fields for each tool in the folder "$1": its name, its receipt, and `key = value` lines.
_READ_TOOLS = rf"""
for v in "$1"/*; do
  [ -f "$v/uv-receipt.toml" ] || continue
  printf '%s\0' "${{v##*/}}"
  cat "$v/uv-receipt.toml" || exit
  printf '\0'
  [ -x "$v/bin/python" ] && printf 'python = %s\n' "$(readlink "$v/bin/python")"
  ({LIST_PACKAGES})
  printf '\0'
done
"""
# Prints each path with its folder resolved, but not its last part.
_REAL_LINKS = r"""for c do d=$(cd "${c%/*}" 2>/dev/null && pwd -P) || d=${c%/*}; printf '%s\0' "$d/${c##*/}"; done"""
_FETCHING_OPTIONS = (
    *("index", "index-url", "extra-index-url", "no-index", "find-links", "index-strategy", "keyring-provider"),
    *("config-settings", "no-binary", "no-binary-package", "no-build", "no-build-package", "torch-backend"),
    *("extra-build-dependencies", "extra-build-variables"),
)
"""The options in a receipt that decide which file a name and a version stand for, and how it is built."""


@dataclass(frozen=True)
class ToolEnvironment:
    """Undo records store this."""

    name: str
    receipt: str
    """The text of uv-receipt.toml, in which uv keeps what was asked for, the options and the commands."""
    python: str
    """The interpreter that it was made from. Empty if that is gone."""
    installs: Installs

    @property
    def version(self) -> str:
        return self.installs[self.name].version if self.name in self.installs else "(broken)"

    @property
    def commands(self) -> list[str]:
        """The paths of the links to its commands."""
        return [entry["install-path"] for entry in self._tables("entrypoints") if "install-path" in entry]

    @property
    def fetching_options(self) -> dict[str, Any]:
        options = Manifest(self.receipt.encode()).get("tool", "options") or {}
        return {key: options[key] for key in _FETCHING_OPTIONS if key in options}

    def allows(self, installs: Installs) -> bool:
        """Whether these packages are within the bounds in its receipt."""
        from packaging.specifiers import SpecifierSet

        return all(
            SpecifierSet(entry.get("specifier", "")).contains(installs[entry["name"]].version, prereleases=True)
            for entry in self._tables("requirements")
            if entry.get("name") in installs
        )

    @property
    def requested(self) -> set[str]:
        """The packages that its receipt asks for."""
        return {entry["name"] for entry in self._tables("requirements") if "name" in entry}

    def _tables(self, key: str) -> list[dict[str, Any]]:
        entries = Manifest(self.receipt.encode()).get("tool", key) or []
        return [entry for entry in entries if isinstance(entry, dict)]


ToolEnvironments = dict[str, ToolEnvironment]


async def read_tools(machine: Machine, folder: str) -> ToolEnvironments:
    """Every tool in the folder that `uv tool dir` names, broken ones included."""
    done = await machine.shell(_READ_TOOLS, folder)
    if done.cut:
        raise Failed(f"The tools in {folder} are too many to read.", "Uninstall some with uv itself.")
    fields = done.text.split("\0")[:-1]
    tools = {}
    for name, receipt, lines in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        facts = parse_facts(lines)
        tools[name] = ToolEnvironment(name, receipt, facts.get("python", [""])[0], installs_from(facts))
    return tools


async def touch_commands(machine: Machine, folder: str, commands: Mapping[str, Sequence[str]]) -> None:
    """Have `path` rules bind the call by the links to each tool's commands, and by where they lead.

    A rule on a link stands for its target if the link existed when the rule was first used, and else for the link.
    """
    links = {link: f"{folder}/{name}/bin/{posixpath.basename(link)}" for name in commands for link in commands[name]}
    if links:
        machine.paths.update((await machine.shell(_REAL_LINKS, *links)).text.split("\0")[:-1])
        await machine.touch(*links.values())
