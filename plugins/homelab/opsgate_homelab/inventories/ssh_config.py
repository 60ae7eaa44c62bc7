"""The hosts that an ssh_config names."""

from collections.abc import Iterator
from pathlib import Path

from opsgate_homelab.inventories import HostEntry, host_name
from opsgate_homelab.ssh.config.files import ConfigLine, read_lines

GIT_SERVERS = {"github.com", "ssh.github.com", "gitlab.com", "bitbucket.org", "codeberg.org", "ssh.dev.azure.com"}


def read(path: Path) -> list[HostEntry]:
    return [{"name": host_name(alias), "address": alias, "ssh_config": path} for alias in aliases_in(path)]


def aliases_in(path: Path) -> list[str]:
    """Every alias that is no pattern. Git servers are left out, since they run no commands."""
    found: dict[str, bool] = {}
    for names, block in _blocks(read_lines(path)):
        is_git_server = block.get("user") == "git" or block.get("hostname") in GIT_SERVERS
        for name in names:
            found[name] = found.get(name, False) or is_git_server or name in GIT_SERVERS
    return [name for name, is_git_server in found.items() if not is_git_server and _is_alias(name)]


def _is_alias(name: str) -> bool:
    """`all` and `local` mean something else to opsgate."""
    return not set(name) & set("*?!") and name not in ("", "all", "local") and not name.startswith("-")


def _blocks(lines: list[ConfigLine]) -> list[tuple[list[str], dict[str, str]]]:
    """Each `Host` line's names, with the HostName and User below it."""

    def walk(lines: list[ConfigLine]) -> Iterator[tuple[list[str], dict[str, str]]]:
        block: dict[str, str] = {}
        for line in lines:
            if line.keyword in ("host", "match"):
                block = {}
                yield line.words() if line.keyword == "host" else [], block
            elif line.keyword in ("hostname", "user"):
                block.setdefault(line.keyword, " ".join(line.words()))
            for included in line.included:
                yield from walk(included)

    return list(walk(lines))
