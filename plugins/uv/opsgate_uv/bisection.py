"""Finding the upgrades that break a command."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def largest_passing(failing: Sequence[T], passes: Callable[[list[T]], Awaitable[bool]]) -> list[T]:
    """A part of a failing list that passed, given that the empty list passes. Each item left out failed with it.

    Halves are tried on top of what has passed so far, so two items that fail only together lose just the later one.
    """
    kept: list[T] = []

    async def admit(items: Sequence[T], known_to_fail: bool) -> bool:
        if not known_to_fail and await passes([*kept, *items]):
            kept.extend(items)
            return True
        if len(items) > 1:
            middle = len(items) // 2
            await admit(items[middle:], known_to_fail=await admit(items[:middle], known_to_fail=False))
        return False

    await admit(failing, known_to_fail=True)
    return kept
