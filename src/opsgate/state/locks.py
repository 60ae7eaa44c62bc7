"""Taking turns, within a process and between processes. The kernel frees the locks of one that dies."""

import asyncio
import fcntl
import hashlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

POLL_SECONDS = 0.02
_BUSY = "9" * 20


@asynccontextmanager
async def hold(
    folder: Path, names: Iterable[str], since_ns: int, on_wait: Callable[[str], Awaitable[None]]
) -> AsyncIterator[bool]:
    """Yields whether anyone else has held one of these since `since_ns`: if so, what was read then is stale.

    Each file holds the time of its last release. Names are taken in order, so two callers never deadlock.
    """
    stale = False
    with ExitStack() as stack:
        for name in sorted(set(names)):
            folder.mkdir(mode=0o700, exist_ok=True)
            file = os.open(folder / hashlib.sha256(name.encode()).hexdigest()[:32], os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, file)
            if not _try(file):
                await on_wait(name)
                while not _try(file):
                    await asyncio.sleep(POLL_SECONDS)
            stale |= os.pread(file, len(_BUSY), 0) >= b"%020d" % since_ns
            os.pwrite(file, _BUSY.encode(), 0)
            stack.callback(_stamp, file)
        yield stale


def _try(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stamp(file: int) -> None:
    os.pwrite(file, b"%020d" % time.time_ns(), 0)
