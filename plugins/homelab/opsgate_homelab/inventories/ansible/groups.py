"""What both inventory formats describe: hosts, nested groups and their variables."""

import itertools
import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opsgate import ConfigError

MAX_HOSTS = 10_000
MAX_MENTIONS = 100_000
"""A host counts once for each group that lists it."""
MAX_DEPTH = 40

_RANGE = re.compile(r"\[(\w*):(\w+)(?::(\d{1,9}))?\]")
_PORT = re.compile(r"((?:[^:\[\]]|\[[^\]]*\])+):(\d+)")


class AnsibleVariable(NamedTuple):
    value: Any
    where: str


Variables = dict[str, AnsibleVariable]


@dataclass(eq=False)
class InventoryMember:
    """A host or a group."""

    name: str
    where: str
    variables: Variables = field(default_factory=dict)
    parents: set["InventoryMember"] = field(default_factory=set)


class AnsibleInventory:
    def __init__(self) -> None:
        self.hosts: dict[str, InventoryMember] = {}
        self.groups: dict[str, InventoryMember] = {}
        self._depths: dict[InventoryMember, int] = {}
        self._mentions = 0

    def group(self, name: str, where: str) -> InventoryMember:
        return self.groups.setdefault(name, InventoryMember(name, where))

    def add_hosts(self, pattern: str, group: InventoryMember, variables: Variables, where: str) -> None:
        if found := _PORT.fullmatch(pattern):
            pattern, variables = found[1], {"ansible_port": AnsibleVariable(found[2], where)} | variables
        for name in _expand_ranges(pattern, where):
            host = self.hosts.setdefault(name, InventoryMember(name, where))
            host.variables |= variables
            host.parents.add(group)
            self._mentions += 1
        if len(self.hosts) > MAX_HOSTS or self._mentions > MAX_MENTIONS:
            raise _too_many(where)

    def groups_of(self, host: InventoryMember) -> list[InventoryMember]:
        """In the order in which their variables apply: parents before children, then by priority and name."""
        direct = {group for group in host.parents if group.name not in ("all", "ungrouped")}
        found = {self.group("all", "")}
        level = direct or {self.group("ungrouped", "")}
        while level:
            found |= level
            level = {parent for group in level for parent in group.parents} - found
        return sorted(found, key=lambda group: (self._depth(group, 0), _priority(group), group.name))

    def _depth(self, group: InventoryMember, below: int) -> int:
        if below > MAX_DEPTH:
            issue = f"group {group.name} holds itself, or is nested more than {MAX_DEPTH} deep"
            raise ConfigError(f"{group.where}: {issue}", "Check its children.")
        if group not in self._depths:
            above = max((self._depth(parent, below + 1) for parent in group.parents), default=0)
            self._depths[group] = 0 if group.name == "all" else above + 1
        return self._depths[group]


def _priority(group: InventoryMember) -> int:
    value, where = group.variables.get("ansible_group_priority", ("1", ""))
    if not re.fullmatch(r"-?\d{1,9}", str(value)):
        raise ConfigError(f"{where}: should be a whole number")
    return int(value)


def _expand_ranges(pattern: str, where: str) -> list[str]:
    """`web[01:03]`, `db-[a:c]` and `n[0:10:2]`. Brackets around an IPv6 address are no range."""
    if pattern.count(":") > 1 and re.fullmatch(r"\[?[0-9a-fA-F:.]+\]?", pattern) and not _RANGE.fullmatch(pattern):
        return [pattern.strip("[]")]
    texts = _RANGE.split(pattern)[::4]  # the text around the ranges; split also returns each range's three groups
    if not re.fullmatch(r"[\w.@+-]*", "".join(texts)) or len(pattern) > 253:
        hint = "Write a name, name:port, or a range such as web[01:20]."
        raise ConfigError(f"{where}: this is not a host name", hint)
    ranges: list[Sequence[str]] = []
    for found in _RANGE.finditer(pattern):
        ranges.append(_range(found, where))
        if math.prod(map(len, ranges)) > MAX_HOSTS:
            raise _too_many(where)
    return [
        "".join(text + part for text, part in zip(texts, (*parts, ""), strict=True))
        for parts in itertools.product(*ranges)
    ]


def _range(found: re.Match[str], where: str) -> Sequence[str]:
    first, last, step = found[1] or "0", found[2], int(found[3] or 1)
    values: Sequence[str] = []
    if step and first.isdecimal() and last.isdecimal():
        if (int(last) - int(first)) // step >= MAX_HOSTS:
            raise _too_many(where)
        width = len(first) if first.startswith("0") else 0
        values = [str(number).zfill(width) for number in range(int(first), int(last) + 1, step)]
    elif step and {first, last} <= set(letters := string.ascii_letters):
        values = letters[letters.index(first) : letters.index(last) + 1 : step]
    if not values:
        raise ConfigError(f"{where}: the range {found[0]} is empty", "Write it as [1:9], [01:20:2] or [a:f].")
    return values


def _too_many(where: str) -> ConfigError:
    return ConfigError(f"{where}: more than {MAX_HOSTS:,} hosts", "Narrow the range, or split the inventory.")
