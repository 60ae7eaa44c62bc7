"""Packages that come, go and change."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsgate import Failed, Result
from opsgate_uv.inputs import canonical


class Move(Result):
    """`old` is null for a package that comes, and `new` for one that goes. They are equal for a reinstall."""

    name: str
    old: str | None = None
    new: str | None = None

    def text(self) -> str:
        if self.old is None:
            return f"add {self.name} {self.new}"
        if self.new is None:
            return f"remove {self.name} {self.old}"
        return f"reinstall {self.name} {self.new}" if self.old == self.new else f"{self.name} {self.old} -> {self.new}"


def moves_between(before: Mapping[str, str], after: Mapping[str, str]) -> list[Move]:
    names = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return [Move(name=name, old=before.get(name), new=after.get(name)) for name in names]


def reported_moves(report: Mapping[str, Any], versions: Mapping[str, Sequence[str]]) -> list[Move]:
    """From uv's JSON, which gives no version for a package from a folder: that comes from `versions`."""
    if "changes" not in report:
        raise Failed("This uv does not report what it would change.", "opsgate needs uv 0.13. Try self update.")
    moves: dict[str, Move] = {}
    for change in report["changes"]:
        name = canonical(change["name"])
        move = moves.setdefault(name, Move(name=name))
        version = change.get("version") or next(iter(versions.get(name, ())), "dynamic")
        if change["action"] != "installed":
            move.old = version
        if change["action"] != "uninstalled":
            move.new = version
    for move in moves.values():
        move.new = move.old if move.old and move.new == "dynamic" else move.new
    return sorted(moves.values(), key=lambda move: move.name)


def describe(locked: Sequence[Move], installed: Sequence[Move]) -> list[str]:
    """A line for each move, and where it happens."""
    places: dict[str, list[str]] = {}
    for place, moves in (("lock", locked), ("environment", installed)):
        for move in moves:
            places.setdefault(move.text(), []).append(place)
    return [f"{move} ({', '.join(where)})" for move, where in places.items()]
