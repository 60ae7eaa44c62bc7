"""Finding the upgrades that break a command."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def largest_passing(failing: Sequence[T], passes: Callable[[list[T]], Awaitable[bool]]) -> list[T]:
    """The items of a failing list that can be kept, given that the empty list passes.

    Halves are tried on top of what has passed so far, so of two items that fail only together, the first is kept.
    """
    kept: list[T] = []

    async def keep_what_passes(items: Sequence[T], known_to_fail: bool) -> bool:
        """Returns whether all the items were kept."""
        if not known_to_fail and await passes([*kept, *items]):
            kept.extend(items)
            return True
        if len(items) > 1:
            middle = len(items) // 2
            first_half_passed = await keep_what_passes(items[:middle], known_to_fail=False)
            # If the first half passed, the fault must be in the second.
            await keep_what_passes(items[middle:], known_to_fail=first_half_passed)
        return False

    await keep_what_passes(failing, known_to_fail=True)
    return kept
