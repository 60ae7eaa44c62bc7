"""What an upgrade will do, in the same terms for every package manager."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Verb = Literal["upgrade", "install", "reinstall", "downgrade", "remove"]


class Installed(NamedTuple):
    name: str
    version: str


@dataclass(frozen=True, order=True)
class PackageChange:
    verb: Verb
    name: str
    old: str = ""
    new: str = ""

    def __str__(self) -> str:
        versions = f"{self.old} → {self.new}" if self.old and self.new else self.old or self.new
        return f"{self.name} {versions}".strip()


@dataclass
class Transaction:
    changes: list[PackageChange]
    held: list[str]
    """Packages that have a newer version, and stay as they are."""
    half_configured: list[str] = field(default_factory=list)
    fetch_errors: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.half_configured)

    def differences(self, before: Collection[Installed], after: Collection[Installed]) -> list[str]:
        """A sentence for each package that did not end as this says."""
        gained, lost = set(after) - set(before), set(before) - set(after)
        wanted = {Installed(change.name, change.new) for change in self.changes if change.new}
        removed = {Installed(change.name, change.old) for change in self.changes if change.verb == "remove"}
        named = {change.name for change in self.changes} | set(self.half_configured)
        return [
            *(f"{name} {version} is not installed." for name, version in sorted(wanted - set(after))),
            *(f"{name} {version} is still installed." for name, version in sorted(removed & set(after))),
            *(f"{name} {version} was installed too." for name, version in sorted(gained - wanted)),
            *(f"{name} {version} is gone." for name, version in sorted(lost) if name not in named),
        ]


@dataclass(frozen=True)
class Upgrader:
    """One package manager's scripts, which all run as root."""

    rehearse: str
    """Fetches package lists and prints what an upgrade would do. Given a folder as "$1", it writes only there."""
    parse: Callable[[str, Collection[Installed]], Transaction | None]
    """Reads what `rehearse` printed. None if the manager found no way to upgrade."""
    upgrade: str
    """Upgrades by the lists that the host has, and asks nothing."""
    list_installed: str
    """Prints a name and a version on each line."""


def parse_installed(lines: Iterable[str]) -> set[Installed]:
    return {Installed(*words) for words in map(str.split, lines) if len(words) == 2}
