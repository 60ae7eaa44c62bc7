"""Reading ssh_config files into lines, and matching OpenSSH's patterns.

This is needed even where OpenSSH is installed. `ssh -G` cannot list a file's aliases, which the ssh_config inventory
and `opsgate init` need, and known_hosts uses the same patterns.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from opsgate import ConfigError
from opsgate_homelab.system.textfile import read_text

MAX_INCLUDE_DEPTH = 16
"""As in OpenSSH."""
MAX_FILES = 2000

Options = dict[str, list[str]]
"""By lower-case keyword, as `ssh -G` prints them: one value for each line."""

_LINE = re.compile(r"\s*([^\s=#][^\s=]*)\s*=?\s*(.*)")
# A word is a run of quoted and unquoted parts. The group catches a quote that is never closed.
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+|(["'])""")


@dataclass
class ConfigLine:
    where: str
    """Its file and line number, for messages."""
    keyword: str
    text: str
    included: list[list["ConfigLine"]] = field(default_factory=list)
    """For an `Include`, the lines of each file that it names."""

    def words(self) -> list[str]:
        """The value's words, unquoted. A # starts a comment only at the start of a word."""
        words: list[str] = []
        for found in _WORD.finditer(self.text):
            if found[0].startswith("#"):
                break
            if found[1]:
                raise ConfigError(f"{self.where}: a quote is not closed", "Close it or remove it.")
            words.append(re.sub(r"""(["'])(.*?)\1|\\([ "'\\])""", r"\2\3", found[0]))
        return words


def parse_line(where: str, text: str) -> ConfigLine | None:
    found = _LINE.fullmatch(text.rstrip())
    return ConfigLine(where, found[1].lower(), found[2]) if found else None


def read_lines(path: Path) -> list[ConfigLine]:
    files_read = 0

    def read(file: Path, depth: int) -> list[ConfigLine]:
        nonlocal files_read
        files_read += 1
        texts = enumerate(read_text(file).splitlines(), 1)
        lines = [line for number, text in texts if (line := parse_line(f"{file}:{number}", text))]
        for line in lines:
            if line.keyword == "include":
                if depth >= MAX_INCLUDE_DEPTH or files_read > MAX_FILES:
                    raise ConfigError(f"{line.where}: too many Includes", "Check that no file includes itself.")
                line.included = [read(other, depth + 1) for other in _included_files(line)]
        return lines

    return read(path, 0)


def _included_files(line: ConfigLine) -> Iterator[Path]:
    for pattern in line.words():
        full = os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(os.path.expandvars(pattern)))
        yield from filter(Path.is_file, map(Path, sorted(glob.glob(full))))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """OpenSSH's pattern lists know only * and ?, and one negated match outweighs the rest."""
    hits = []
    for pattern in patterns:
        escaped = pattern.removeprefix("!").replace("[", "[[]")  # fnmatch would read [ as the start of a set
        if fnmatchcase(name, escaped):
            hits.append(pattern)
    return bool(hits) and not any(hit.startswith("!") for hit in hits)
