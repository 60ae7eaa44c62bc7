"""Reading ssh_config files, and working out a host's options from them where OpenSSH is not installed."""

import getpass
import glob
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from opsgate import ConfigError
from opsgate_homelab.files.textfile import read_text

MAX_INCLUDE_DEPTH = 16
"""As in OpenSSH."""
MAX_FILES = 2000

Options = dict[str, list[str]]
"""By lower-case keyword, as `ssh -G` prints them: one value for each line."""

_LINE = re.compile(r"\s*([^\s=#][^\s=]*)\s*=?\s*(.*)")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+|(["'])""")
_ADDED_UP = ("identityfile", "certificatefile")
_PROXIES = {"proxyjump", "proxycommand"}


@dataclass
class Line:
    where: str
    keyword: str
    text: str
    included: list[list["Line"]] = field(default_factory=list)

    def words(self) -> list[str]:
        """Only a # that starts a word starts a comment."""
        words: list[str] = []
        for found in _WORD.finditer(self.text):
            if found[0].startswith("#"):
                break
            if found[1]:
                raise ConfigError(f"{self.where}: a quote is not closed", "Close it or remove it.")
            words.append(re.sub(r"""(["'])(.*?)\1|\\([ "'\\])""", r"\2\3", found[0]))
        return words


def parse_line(where: str, text: str) -> Line | None:
    found = _LINE.fullmatch(text.rstrip())
    return Line(where, found[1].lower(), found[2]) if found else None


def read_lines(path: Path) -> list[Line]:
    files_read = 0

    def read(file: Path, depth: int) -> list[Line]:
        nonlocal files_read
        files_read += 1
        texts = enumerate(read_text(file).splitlines(), 1)
        lines = [line for number, text in texts if (line := parse_line(f"{file}:{number}", text))]
        for line in lines:
            if line.keyword == "include":
                if depth >= MAX_INCLUDE_DEPTH or files_read > MAX_FILES:
                    raise ConfigError(f"{line.where}: too many Includes", "Check that no file includes itself.")
                line.included = [read(other, depth + 1) for other in _included(line)]
        return lines

    return read(path, 0)


def _included(line: Line) -> Iterator[Path]:
    for pattern in line.words():
        full = os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(os.path.expandvars(pattern)))
        yield from filter(Path.is_file, map(Path, sorted(glob.glob(full))))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """OpenSSH's pattern lists know only * and ?, and one negated match outweighs the rest."""
    hits = [p for p in patterns if fnmatchcase(name, p.removeprefix("!").replace("[", "[[]"))]
    return bool(hits) and not any(hit.startswith("!") for hit in hits)


def evaluate(alias: str, given: Sequence[Line], lines: Sequence[Line]) -> Options:
    """The first value of each option wins, and `given` come first, as `ssh -o` does."""
    evaluation = _Evaluation(alias)
    evaluation.apply([*given, *lines])
    if evaluation.wants_final:
        evaluation.final = True
        evaluation.apply(lines)
    return evaluation.options | {"hostname": [evaluation.hostname], "user": [evaluation.user]}


class _Evaluation:
    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.options: Options = {}
        self.final = self.wants_final = False

    @property
    def hostname(self) -> str:
        return self.options.get("hostname", ["%h"])[0].replace("%h", self.alias).replace("%%", "%").lower()

    @property
    def user(self) -> str:
        return self.options["user"][0] if "user" in self.options else getpass.getuser()

    def apply(self, lines: Iterable[Line]) -> None:
        active = True
        for line in lines:
            if line.keyword == "host":
                active = matches(self.hostname if self.final else self.alias, line.words())
            elif line.keyword == "match":
                active = self._match(line)
            elif active and line.keyword == "include":
                for included in line.included:
                    self.apply(included)
            elif active:
                self._set(line)

    def _set(self, line: Line) -> None:
        if line.keyword in _PROXIES and _PROXIES & self.options.keys():
            return
        words = [line.text] if line.keyword.endswith("command") else line.words()
        if not words:
            raise ConfigError(f"{line.where}: {line.keyword} has no value", "Give it one, or remove the line.")
        if line.keyword in _ADDED_UP:
            self.options.setdefault(line.keyword, []).append(words[0])
        else:
            self.options.setdefault(line.keyword, words if line.keyword == "setenv" else [" ".join(words)])

    def _match(self, line: Line) -> bool:
        words = iter(line.words())
        for word in words:
            criterion, _, value = word.removeprefix("!").partition("=")
            criterion = criterion.lower()
            self.wants_final |= criterion == "final"
            if criterion in ("all", "final", "canonical"):
                holds = criterion == "all" or self.final
            else:
                holds = self._holds(line, criterion, value or next(words, ""))
            if holds == word.startswith("!"):
                return False
        return True

    def _holds(self, line: Line, criterion: str, value: str) -> bool:
        if criterion == "exec":
            port = self.options.get("port", ["22"])[0]
            tokens = {"h": self.hostname, "n": self.alias, "r": self.user, "p": port, "%": "%"}
            command = re.sub("%([hnrp%])", lambda token: shlex.quote(tokens[token[1]]), value)
            quiet = subprocess.DEVNULL
            return subprocess.call(command, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, timeout=30) == 0
        facts = {
            "host": self.hostname,
            "originalhost": self.alias,
            "user": self.user,
            "localuser": getpass.getuser(),
            "tagged": self.options.get("tag", [""])[0],
            "sessiontype": "exec",
        }
        if criterion not in facts:
            raise ConfigError(f"{line.where}: only OpenSSH can evaluate `Match {criterion}`", "Install its client.")
        return matches(facts[criterion], value.split(","))
