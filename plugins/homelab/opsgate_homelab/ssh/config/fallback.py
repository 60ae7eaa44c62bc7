"""A host's options from ssh_config, for a gateway that has no `ssh` to ask with `ssh -G`.

opsgate speaks SSH through asyncssh, so it runs without OpenSSH's client, as in a slim container. docs/hosts.md
promises that ssh_config still applies there, and a host's `user`, `port` and `ssh_options` pass through here too.

asyncssh's own reader cannot stand in. It is not part of its public API, it refuses a whole file for one
`Match sessiontype`, it drops options that opsgate obeys, such as `HashKnownHosts`, and it splits a `ProxyCommand`
into words, which loses its shell syntax.
"""

import getpass
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence

from opsgate import ConfigError
from opsgate_homelab.ssh.config.files import ConfigLine, Options, matches

_CUMULATIVE_KEYWORDS = ("identityfile", "certificatefile")
"""Each line adds a value. For every other keyword, the first line wins."""
_PROXY_KEYWORDS = {"proxyjump", "proxycommand"}
"""Whichever of these comes first rules out the other."""


def evaluate(alias: str, given: Sequence[ConfigLine], lines: Sequence[ConfigLine]) -> Options:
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
        self.wants_final = False
        """Whether a `Match final` was seen, which makes ssh read the files a second time."""
        self.final = False
        """Whether this is that second reading."""

    @property
    def hostname(self) -> str:
        return self.options.get("hostname", ["%h"])[0].replace("%h", self.alias).replace("%%", "%").lower()

    @property
    def user(self) -> str:
        return self.options["user"][0] if "user" in self.options else getpass.getuser()

    def apply(self, lines: Iterable[ConfigLine]) -> None:
        active = True
        for line in lines:
            if line.keyword == "host":
                active = matches(self.hostname if self.final else self.alias, line.words())
            elif line.keyword == "match":
                active = self._match_applies(line)
            elif active and line.keyword == "include":
                for included in line.included:
                    self.apply(included)
            elif active:
                self._set(line)

    def _set(self, line: ConfigLine) -> None:
        if line.keyword in _PROXY_KEYWORDS and _PROXY_KEYWORDS & self.options.keys():
            return
        words = [line.text] if line.keyword.endswith("command") else line.words()
        if not words:
            raise ConfigError(f"{line.where}: {line.keyword} has no value", "Give it one, or remove the line.")
        if line.keyword in _CUMULATIVE_KEYWORDS:
            self.options.setdefault(line.keyword, []).append(words[0])
        else:
            self.options.setdefault(line.keyword, words if line.keyword == "setenv" else [" ".join(words)])

    def _match_applies(self, line: ConfigLine) -> bool:
        words = iter(line.words())
        for word in words:
            criterion, _, value = word.removeprefix("!").partition("=")
            criterion = criterion.lower()
            self.wants_final |= criterion == "final"
            if criterion in ("all", "final", "canonical"):
                holds = criterion == "all" or self.final
            else:
                holds = self._criterion_holds(line, criterion, value or next(words, ""))
            is_negated = word.startswith("!")
            if holds == is_negated:
                return False
        return True

    def _criterion_holds(self, line: ConfigLine, criterion: str, value: str) -> bool:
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
