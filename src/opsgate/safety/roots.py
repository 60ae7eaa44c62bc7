"""Which paths an action may touch on a host. Every path here has had its symlinks resolved."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from opsgate.model.errors import Denied

# Case is ignored because macOS's file systems ignore it.
_SECRET_FILES = re.compile(
    r"""
      /\.(ssh|gnupg|password-store)(/|$)
    | /(id_(rsa|dsa|ecdsa|ed25519)(_sk)?|ssh_host_\w+_key|dropbear_\w+_host_key|privkey\d*\.pem)$
    | [^/]\.(key|p12|pfx|ppk|jks|kdbx)$
    | /(\.netrc|\.pgpass|\.git-credentials|\.?htpasswd|\.pypirc|\.aws/credentials|\.docker/config\.json)$
    | /etc/(g?shadow-?|master\.passwd|security/opasswd)$
    | /etc/ssl/private(/|$)
    | ^/proc/.+/(environ|mem)$ | ^/proc/kcore$
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_within(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies below it. Neither may hold `..` or a symlink."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@dataclass(frozen=True)
class Roots:
    host: str
    home: str
    roots: Sequence[str]
    read_roots: Sequence[str]
    private: Sequence[str] = ()
    """The gateway's own files."""

    def refusal(self, path: str, *, read_only: bool) -> Denied | None:
        if _SECRET_FILES.search(path):
            return Denied(
                f"{path} on {self.host} is a place for keys or passwords, which no action reads or writes.",
                "Ask the user to handle it themselves.",
            )
        if any(is_within(path.lower(), own.lower()) for own in self.private):
            return Denied(
                f"{path} is part of opsgate's own config or state, which no action reads or writes.",
                "Ask the user to handle it themselves.",
            )
        allowed = [*self.roots, *(self.read_roots if read_only else ())]
        if any(is_within(path, root) for root in allowed):
            return None
        key = "roots" if self.host == "local" else f"{self.host}'s {'read_roots' if read_only else 'roots'}"
        return Denied(
            f"{path} is outside the roots of {self.host}: {', '.join(allowed) or 'there are none'}.",
            f"Use a path inside them, or ask the user to add it to {key} in opsgate's config.",
        )
