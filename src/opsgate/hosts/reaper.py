"""Ending the gateway's local commands if it is killed, when it cannot do so itself.

One small shell is told of each process group that starts and ends. When its input closes, as the kernel sees to, it
ends those that are left.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, cast

GRACE_SECONDS = 2
"""Between SIGTERM and SIGKILL, so that git and uv can remove their lock files."""

_SCRIPT = f"""
trap '' HUP INT TERM
groups=' '
while read -r sign group; do
  if [ "$sign" = + ]; then groups="$groups$group "; else groups="${{groups%% $group *}} ${{groups#* $group }}"; fi
done
for group in $groups; do kill -s TERM -- "-$group" && wait={GRACE_SECONDS}; done
sleep "${{wait:-0}}"
for group in $groups; do kill -s KILL -- "-$group"; done
"""


@cache
def reaper() -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    argv = ["/bin/sh", "-c", _SCRIPT, "opsgate-reaper"]
    return subprocess.Popen(
        argv, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, cwd="/", env={}, start_new_session=True
    )


@contextmanager
def reaped(group: int) -> Iterator[None]:
    _tell(f"+ {group}\n")
    try:
        yield
    finally:
        _tell(f"- {group}\n")


def _tell(line: str) -> None:
    with suppress(BrokenPipeError):  # someone has killed it, and commands must still run
        cast(IO[bytes], reaper().stdin).write(line.encode())
