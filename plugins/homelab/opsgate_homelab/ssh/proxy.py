"""ProxyCommand. asyncssh's own runs no shell, and takes what the command prints on stderr for SSH data."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress


class ProxyProcess:
    """A running command, with `socket` as its stdin and stdout."""

    def __init__(self, command: str) -> None:
        self.socket, child_end = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `close`)
        with child_end:
            # Without a terminal or an askpass program, an inner ssh cannot prompt.
            self._child = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=child_end.fileno(),
                stdout=child_end.fileno(),
                stderr=self._errors,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        self.error_text = ""
        """The start of its stderr, once it is closed."""

    def close(self) -> None:
        if self._errors.closed:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        with self._errors:
            self._errors.seek(0)
            self.error_text = " ".join(self._errors.read(300).decode(errors="replace").split())
