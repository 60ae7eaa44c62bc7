"""`opsgate` on a pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
from contextlib import suppress

from tests.support.client import OPSGATE


class Terminal:
    def __init__(self, *words, columns=80):
        self._master, slave = pty.openpty()
        env = {**os.environ, "TERM": "xterm", "COLUMNS": str(columns), "NO_COLOR": ""}
        self.process = subprocess.Popen([OPSGATE, *map(str, words)], stdin=slave, stdout=slave, stderr=slave, env=env)
        os.close(slave)
        self.raw = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        """What stays on the screen: no colours, and no lines that were drawn over."""
        plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))
        return "\n".join(line.rpartition("\r")[2] for line in plain.split("\r\n"))

    def expect(self, words, times=1):
        while self.text.count(words) < times:
            assert self._read(), f"never saw {words!r} in:\n{self.text}"

    def type(self, line):
        os.write(self._master, f"{line}\n".encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        with suppress(OSError):  # Linux's way to say that the other end has closed
            if select.select([self._master], [], [], 60)[0] and (data := os.read(self._master, 2**16)):
                self.raw += data
                return True
        return False
