"""The INI and YAML forms of an inventory, and the variable files beside it."""

import re
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from opsgate import ConfigError, read_yaml, suggest
from opsgate_homelab.inventories.ansible.groups import AnsibleInventory, AnsibleVariable, InventoryMember, Variables
from opsgate_homelab.inventories.characters import refuse_odd, refuse_odd_keys
from opsgate_homelab.system.textfile import read_text

YAML_SUFFIXES = (".yml", ".yaml", ".json")
MAX_LINE = 20_000

_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:[#;].*)?")
_YAML_START = re.compile(r"---.*|\{.*|[\w.-]+:(\s.*)?")


def read_inventory(path: Path) -> AnsibleInventory:
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and line[0] not in "#;"]
    # An inventory is often just called `hosts`, so its first line also tells the format.
    if path.suffix in YAML_SUFFIXES or (lines and _YAML_START.fullmatch(lines[0][1])):
        return _YAMLFile(path).inventory()
    return _read_ini([(f"{path}:{number}", line) for number, line in lines])


def _read_ini(lines: list[tuple[str, str]]) -> AnsibleInventory:
    inventory = AnsibleInventory()
    group, kind = inventory.group("ungrouped", ""), "hosts"
    declared = {"all", "ungrouped"}
    for where, line in lines:
        if len(line) > MAX_LINE:
            raise ConfigError(f"{where}: longer than {MAX_LINE:,} characters", "Check that this is the right file.")
        if line.startswith("["):
            refuse_odd(line.partition("]")[0], where)
        if section := _SECTION.fullmatch(line):
            group, kind = inventory.group(section[1], where), section[2] or "hosts"
            if kind not in ("hosts", "vars", "children"):
                raise ConfigError(f"{where}: unknown kind of section", suggest(kind, ["vars", "children"]))
            if kind != "vars":
                declared.add(group.name)
        elif kind == "vars":
            group.variables |= _assignment(line, where)
        elif words := _words(line, where):
            _refuse_joined(words, where)
            if kind == "children":
                inventory.group(words[0], where).parents.add(group)
            else:
                variables = {name: value for word in words[1:] for name, value in _assignment(word, where).items()}
                inventory.add_hosts(words[0], group, variables, where)
    for name, group in inventory.groups.items():
        if name not in declared:
            raise ConfigError(f"{group.where}: there is no section [{name}]", suggest(name, declared))
    return inventory


def _words(line: str, where: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        raise ConfigError(f"{where}: a quote is not closed", "Close it or remove it.") from None


def _refuse_joined(words: list[str], where: str) -> None:
    """An odd space does not end a word, so the variable after it would become part of a name or a value."""
    refuse_odd(words[0], where)
    for word in words[1:]:
        refuse_odd("".join(re.findall(r"(.)ansible_\w+.?=", word)), where)


def _assignment(text: str, where: str) -> Variables:
    name, equals, value = (part.strip() for part in text.partition("="))
    refuse_odd(name, where)
    if not equals or not name:
        raise ConfigError(f"{where}: expected name=value", "Quote a value that holds spaces.")
    # Ansible reads a value as a Python literal where it is one, so a comment may follow quotes or a number.
    if literal := re.fullmatch(r"""(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|(\d+))\s*(?:#.*)?""", value):
        value = literal[1] or (literal[2] or "").replace('\\"', '"') or literal[3] or ""
    return {name: AnsibleVariable(value, f"{where}: {name}")}


class _YAMLFile:
    def __init__(self, path: Path) -> None:
        self._document = read_yaml(path)
        self._inventory = AnsibleInventory()

    def inventory(self) -> AnsibleInventory:
        groups = self._mapping(self._document.data, ())
        if isinstance(groups.get("plugin"), str):
            hint = "Save `ansible-inventory --list --yaml` to a file, and name that."
            raise self._document.error(("plugin",), "only Ansible can run an inventory plugin", hint)
        for name, body in groups.items():
            self._group(name, body, (name,))
        return self._inventory

    def variables(self) -> Variables:
        return self._variables(self._document.data, ())

    def _group(self, name: str, body: Any, at: tuple[str, ...]) -> InventoryMember:
        where = self._document.where
        group = self._inventory.group(name, where(at))
        for key, value in self._mapping(body, at).items():
            here = (*at, key)
            value = {value: None} if isinstance(value, str) and key != "vars" else value
            if key == "vars":
                group.variables |= self._variables(value, here)
            elif key == "children":
                for child, inner in self._mapping(value, here).items():
                    self._group(child, inner, (*here, child)).parents.add(group)
            elif key == "hosts":
                for host, inner in self._mapping(value, here).items():
                    self._inventory.add_hosts(host, group, self._variables(inner, (*here, host)), where((*here, host)))
            else:
                raise self._document.error(here, "unknown key", suggest(key, ["hosts", "vars", "children"]))
        return group

    def _variables(self, data: Any, at: tuple[str, ...]) -> Variables:
        return {
            name: AnsibleVariable("" if value is None else value, self._document.where((*at, name)))
            for name, value in self._mapping(data, at).items()
        }

    def _mapping(self, data: Any, at: tuple[str, ...]) -> dict[str, Any]:
        refuse_odd_keys(data, at, self._document.where)
        if data and not isinstance(data, dict):
            raise self._document.error(at, "should be a mapping of `name:` lines, with no dashes")
        return data or {}


def read_variable_files(folder: Path) -> Callable[[str], Variables]:
    """For `group_vars` or `host_vars`: a function from a name to its variables. Vault files are passed over."""
    present = {path.name for path in folder.glob("*")}

    @cache
    def variables(name: str) -> Variables:
        found = next((folder / (name + end) for end in ("", *YAML_SUFFIXES) if name + end in present), None)
        if found is None:
            return {}
        files = [found]
        if found.is_dir():
            visible = found.rglob("[!.]*[!~]")  # no hidden files, and no editor's backups
            files = sorted(path for path in visible if path.suffix in ("", *YAML_SUFFIXES) and path.is_file())
        files = [file for file in files if not _is_vault(file)]
        return {key: value for file in files for key, value in _YAMLFile(file).variables().items()}

    return variables


def _is_vault(file: Path) -> bool:
    return read_text(file).startswith("$ANSIBLE_VAULT")
