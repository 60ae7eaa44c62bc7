"""Limits on concurrent work that all hosts of a gateway share, such as logins to one jump host."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary


class SharedLimit(asyncio.Semaphore):
    """A semaphore whose holders record when they last failed and succeeded.

    A task that waited through another's slow failure can then give up at once, instead of repeating it.
    """

    failed_at = 0.0
    succeeded_at = 0.0

    def only_failed_since(self, moment: float) -> bool:
        return self.failed_at > moment > self.succeeded_at


_in_use: WeakValueDictionary[Hashable, SharedLimit] = WeakValueDictionary()


def shared_limit(key: Hashable, at_once: int) -> SharedLimit:
    """The limit for `key`, which lasts while any task holds it or waits for it."""
    return _in_use.setdefault((asyncio.get_running_loop(), key), SharedLimit(at_once))
