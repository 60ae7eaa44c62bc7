"""Knowing a host's package manager in a command, since stopping one can leave the host broken."""

import posixpath
import re
from collections.abc import Sequence
from itertools import pairwise

NAMES = (
    *("apt", "apt-get", "aptitude", "nala", "dpkg", "dpkg-reconfigure", "unattended-upgrade", "do-release-upgrade"),
    *("pveupgrade", "dnf", "dnf5", "dnf-3", "microdnf", "yum", "rpm", "rpm-ostree", "zypper", "pacman", "apk", "opkg"),
    *("xbps-install", "emerge"),
)

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "su")
_WRAPPERS = (
    *("sudo", "doas", "env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "xargs", "flock"),
    *("chroot", "exec", "if", "elif", "then", "else", "while", "until", "do", "!", "{"),
)
_TAKE_A_VALUE = ("-u", "-g", "-s", "flock", "chroot")
_SETS_UP = re.compile(r"-|\w+=|[\d.]+[smhd]?$")
_TOKEN = re.compile(r"""((?:\\.|'[^']*'|"(?:\\.|[^"\\])*+"|[^\s;&|()`'"\\])++)|[;&|()`\n]""", re.DOTALL)


def runs_package_manager(argv: Sequence[str], depth: int = 3) -> bool:
    """As its program, behind wrappers such as sudo, or in a script that it gives a shell."""
    for number, word in enumerate(argv):
        program = posixpath.basename(word)
        if program in _WRAPPERS or _SETS_UP.match(word) or (number and argv[number - 1] in _TAKE_A_VALUE):
            continue
        if program in _SHELLS and depth:
            scripts = [script for flag, script in pairwise(argv[number:]) if re.fullmatch("-[a-z]*c", flag)]
            return any(runs_package_manager(words, depth - 1) for script in scripts[:1] for words in _commands(script))
        return program in NAMES
    return False


def _commands(script: str) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for word in _TOKEN.findall(script):
        if word:
            commands[-1].append(word[1:-1] if word[0] == word[-1] and word[0] in "'\"" else word)
        else:
            commands.append([])
    return commands
