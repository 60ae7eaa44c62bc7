"""Taking turns, within a process and between processes. The kernel frees the locks of one that dies."""

import asyncio
import fcntl
import hashlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import BinaryIO, Self

from opsgate.state.database import unusable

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
            file = _open(folder, hashlib.sha256(name.encode()).hexdigest()[:32])
            stack.callback(os.close, file)
            if not _try(file):
                await on_wait(name)
                while not _try(file):
                    await asyncio.sleep(POLL_SECONDS)
            stale |= os.pread(file, len(_BUSY), 0) >= b"%020d" % since_ns
            try:
                os.pwrite(file, _BUSY.encode(), 0)
            except OSError as error:
                raise unusable(folder, error) from error
            stack.callback(_stamp, file)
        yield stale


class Claim:
    """The right to work on one thing, such as a run. Its file is there only while it is held."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file

    @classmethod
    def take(cls, folder: Path, name: str) -> Self | None:
        while True:
            file = os.fdopen(_open(folder, name), "rb", buffering=0)
            is_free = _try(file.fileno())
            if is_free and os.fstat(file.fileno()).st_nlink:  # or its last holder has just removed it
                return cls(folder / name, file)
            file.close()
            if not is_free:
                return None

    @classmethod
    def is_held(cls, folder: Path, name: str) -> bool:
        if (folder / name).exists():
            if (claim := cls.take(folder, name)) is None:
                return True
            claim.release()
        return False

    def release(self) -> None:
        if not self._file.closed:
            self._path.unlink(missing_ok=True)
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _open(folder: Path, name: str) -> int:
    try:
        if not folder.is_dir():
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        return os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise unusable(folder, error) from error


def _try(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stamp(file: int) -> None:
    os.pwrite(file, b"%020d" % time.time_ns(), 0)
