"""known_hosts: which keys a server may show, and recording a new one. No setting turns the check off."""

import base64
import hmac
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from opsgate import Unreachable
from opsgate_homelab.ssh.config.files import matches
from opsgate_homelab.ssh.config.target import SSHTarget

OWN_FILE = "~/.ssh/opsgate_known_hosts"
"""For hosts whose UserKnownHostsFile is `none` or /dev/null."""

_DEFAULTS = {
    "userknownhostsfile": "~/.ssh/known_hosts ~/.ssh/known_hosts2",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2",
}
_ENTRY = re.compile(r"\s*(?:@(?P<marker>\S+)\s+)?(?P<names>[^#\s]\S*)\s+(?P<key>\S+\s+\S+)")


@dataclass(frozen=True)
class KnownHostsEntry:
    file: Path
    line: int
    marker: str | None
    key: asyncssh.SSHKey


class KnownHost:
    """What the known_hosts files hold for one server."""

    def __init__(self, target: SSHTarget) -> None:
        self.target = target
        default_name = target.address if target.port == 22 else f"[{target.address}]:{target.port}"
        self.name = (target.get("hostkeyalias") or default_name).lower()
        self.user_files = _files(target, "userknownhostsfile") or [Path(OWN_FILE).expanduser()]
        files = [*self.user_files, *_files(target, "globalknownhostsfile")]
        self._entries = _entries(files, self.name)
        self.recorded = [entry for entry in self._entries if entry.marker is None]
        if not self.recorded and self.name.startswith("["):  # ssh also accepts a key that is listed without the port
            self._entries += _entries(files, target.address)

    def keys(self, marker: str | None = None) -> list[asyncssh.SSHKey]:
        return [entry.key for entry in self._entries if entry.marker == marker]

    def record(self, key: asyncssh.SSHKey) -> Path:
        file = self.user_files[0]
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = _hashed(self.name, os.urandom(20)) if self.target.is_on("hashknownhosts") else self.name
        algorithm, data = key.export_public_key().decode().split()[:2]
        line = f"{name} {algorithm} {data}\n"
        if file.exists() and file.read_bytes()[-1:] not in (b"", b"\n"):
            line = f"\n{line}"  # the file's last line has no newline
        with file.open("a") as known:
            known.write(line)
        return file

    def forget(self) -> None:
        """Take this server out of the user's files, as `ssh-keygen -R` does, but keep a line's other names."""
        for file in {entry.file for entry in self.recorded} & set(self.user_files):
            text = file.read_bytes()
            lines = text.split(b"\n")
            for entry in reversed([entry for entry in self.recorded if entry.file == file]):
                names, rest = lines[entry.line - 1].split(None, 1)
                others = [n for n in names.split(b",") if n.lower() != self.name.encode() and not n.startswith(b"|")]
                if others:
                    lines[entry.line - 1] = b",".join(others) + b" " + rest
                else:
                    del lines[entry.line - 1]
            file.with_name(f"{file.name}.old").write_bytes(text)
            file.write_bytes(b"\n".join(lines))


class UntrustedKey(Unreachable):
    """A server showed a key that is unknown, or is not the recorded one."""

    def __init__(self, host: str, known: KnownHost, key: asyncssh.SSHKey) -> None:
        self.known = known
        self.key = key
        label = known.target.label
        if known.recorded:
            old = known.recorded[0]
            super().__init__(
                f"The host key of {label} has changed: it is not the one in {old.file}:{old.line}. "
                "The host was reinstalled, or another machine answers in its place.",
                f"Once the user knows why, they can run `opsgate trust {host} --replace` in a terminal.",
            )
        else:
            super().__init__(
                f"The host key of {label} is unknown.",
                f"The user can check and record it with `opsgate trust {host}` in a terminal.",
            )


def _files(target: SSHTarget, keyword: str) -> list[Path]:
    # `ssh -G` joins the paths with spaces, which they may also hold.
    names = re.split(r" (?=[/~%$])", target.options.get(keyword, [_DEFAULTS[keyword]])[0])
    return [target.path(name) for name in names if name.lower() not in ("none", os.devnull)]


def _entries(files: list[Path], name: str) -> list[KnownHostsEntry]:
    """Like ssh, this passes over files and lines that it cannot read."""
    entries = []
    for file in files:
        with suppress(OSError):
            for number, line in enumerate(file.read_bytes().decode(errors="replace").split("\n"), 1):
                with suppress(ValueError):
                    if (found := _ENTRY.match(line)) and _lists_name(name, found["names"]):
                        entries.append(
                            KnownHostsEntry(file, number, found["marker"], asyncssh.import_public_key(found["key"]))
                        )
    return entries


def _lists_name(name: str, names: str) -> bool:
    if names.startswith("|1|"):
        return names == _hashed(name, base64.b64decode(names.split("|")[2]))
    patterns = names.lower().split(",")
    has_wildcards = any(character in names for character in "*?!")
    return matches(name, patterns) if has_wildcards else name in patterns


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
