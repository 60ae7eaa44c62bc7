"""Limits that all hosts of a gateway share."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary


class Turns(asyncio.Semaphore):
    failed_at = worked_at = 0.0
    """Set by holders, to spare those who wait a slow failure that all would share."""


_in_use: WeakValueDictionary[Hashable, Turns] = WeakValueDictionary()


def turns(key: Hashable, at_once: int) -> Turns:
    """The semaphore for `key`, which lasts while anyone holds it or waits for it."""
    return _in_use.setdefault((asyncio.get_running_loop(), key), Turns(at_once))
