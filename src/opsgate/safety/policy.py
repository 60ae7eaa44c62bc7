"""Whether a call is allowed, must be approved, or is denied."""

import glob
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from opsgate.model.host import Host
from opsgate.model.inputs import split_command
from opsgate.model.results import Effect
from opsgate.model.settings import Names, Settings

Verdict = Literal["allow", "ask", "deny"]
Approver = Literal["client", "owner"]
_STRICTNESS: tuple[Verdict, ...] = ("allow", "ask", "deny")
_UP = re.compile(r"(?<![^/=:])\.\.(?![^/])")


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_STRICTNESS.index, default="allow")


@dataclass(frozen=True)
class Facts:
    """One thing that a call does."""

    action: str
    effect: Effect
    host: Host | None = None
    path: str | None = None
    command: Sequence[str] | None = None
    is_side_command: bool = False
    """A rule that allows the change does not allow this command; it needs its own."""
    real_stems: Mapping[str, str] = field(default_factory=dict)
    """Where the `stem` of each rule really is on that host."""


class Rule(Settings):
    match: str = Field(description="A glob over tool.action.subaction; `flux.container` covers all below it")
    do: Verdict = Field(description="allow, ask or deny")
    hosts: Names | None = Field(None, description="Only on these hosts: names, globs, tag:NAME or all")
    effect: Effect | None = Field(None, description="Only calls with this effect. Needed to allow a destroy")
    command: str | None = Field(
        None, max_length=100_000, description="Only this command, word by word; a last * is any rest"
    )
    path: str | None = Field(None, description="Only paths that match this glob, or lie below one that does")

    @model_validator(mode="before")
    @classmethod
    def _keep_blanks(cls, data: Any) -> Any:
        """Elsewhere a blank key counts as absent. In an allow rule, that would allow everything."""
        if not isinstance(data, dict) or data.get("do") != "allow":
            return data
        return data | {key: "" for key in ("hosts", "command", "path") if key in data and data[key] is None}

    @field_validator("command")
    @classmethod
    def _can_be_split(cls, command: str | None) -> str | None:
        if command and (command := command.strip()):
            split_command(command)
        return command

    @field_validator("path")
    @classmethod
    def _is_anchored(cls, path: str | None) -> str | None:
        if path and not path.startswith(("/", "~", "*")):
            raise ValueError("must start with /, ~ or *, since it is compared with whole paths")
        return path

    @property
    def blank_key(self) -> str | None:
        """A condition that was left empty. An allow rule with one matches nothing."""
        return next((key for key in ("hosts", "command", "path") if getattr(self, key) in ("", [])), None)

    @property
    def stem(self) -> str:
        """The folders of `path` before its first wildcard. They may lead through a symlink."""
        fixed, *wild = re.split(r"[*?\[]", self.path or "", maxsplit=1)
        return fixed.rpartition("/")[0] if wild else fixed.rstrip("/")

    def names(self, action: str) -> bool:
        return fnmatchcase(action, self.match) or fnmatchcase(action, f"{self.match}.*")

    def concerns(self, action: str, effect: Effect) -> bool:
        if self.do == "allow" and self.blank_key:
            return False
        if self.effect is None:
            return self.names(action) and not (effect == "destroy" and self.do == "allow")
        return self.names(action) and self.effect == effect

    def covers(self, host: Host | None) -> bool:
        return self.hosts is None or (host is not None and any(host.matches(term) for term in self.hosts))

    def fits(self, facts: Facts) -> bool:
        return (
            self.concerns(facts.action, facts.effect)
            and self.covers(facts.host)
            and self._command_fits(facts)
            and (self.path is None or self._path_fits(self.path, facts))
        )

    def _command_fits(self, facts: Facts) -> bool:
        if not self.command:
            return not (facts.is_side_command and self.do == "allow")
        if facts.command is None:
            return False
        pattern, argv = split_command(self.command), facts.command
        if pattern[-1] == "*":
            pattern, argv = pattern[:-1], argv[: len(pattern) - 1]
        return len(argv) == len(pattern) and all(map(self._word_fits, argv, pattern))

    def _word_fits(self, word: str, pattern: str) -> bool:
        """`..` neither leads out of what a wildcard allows, nor around what a rule forbids."""
        if self.do != "allow":
            return fnmatchcase(word, pattern) or fnmatchcase(posixpath.normpath(word), pattern)
        return fnmatchcase(word, pattern) and len(_UP.findall(word)) <= len(_UP.findall(pattern))

    def _path_fits(self, pattern: str, facts: Facts) -> bool:
        if facts.path is None:
            return False
        real = glob.escape(facts.real_stems.get(self.stem, self.stem))
        pattern = (real.rstrip("/") + pattern.removeprefix(self.stem)).rstrip("/") or "/"
        path = PurePosixPath(facts.path)
        return any(fnmatchcase(str(place), pattern) for place in (path, *path.parents))


class Policy(Settings):
    write: Verdict = Field("allow", description="What happens to a change that loses nothing")
    destroy: Verdict | None = Field(
        None, description="What happens to a risky change. Default: ask, or deny if write is"
    )
    rules: list[Rule] = Field(default_factory=list, description="Exceptions; the first that matches wins")

    def decide(self, facts: Facts) -> Verdict:
        rule = self.first_rule(facts)
        return rule.do if rule else self._default(facts.effect)

    def first_rule(self, facts: Facts) -> Rule | None:
        return next((rule for rule in self.rules if rule.fits(facts)), None)

    def denies_outright(self, action: str, effect: Effect, host: Host | None = None) -> bool:
        """Whether the answer is deny whatever the path, the command and (unless it is given) the host."""
        for rule in self.rules:
            if rule.concerns(action, effect) and (host is None or rule.covers(host)):
                if rule.do != "deny":
                    return False
                if not rule.command and rule.path is None and (rule.hosts is None or host is not None):
                    return True
        return self._default(effect) == "deny"

    def _default(self, effect: Effect) -> Verdict:
        if effect == "destroy":
            return self.destroy or strictest(["ask", self.write])
        return self.write if effect == "write" else "allow"


@dataclass(frozen=True)
class Caller:
    """Who is calling: the user at this machine, or a token. Its policy and tools can only narrow the config's."""

    name: str = "local"
    policy: Policy | None = None
    tools: Sequence[str] | None = None
    """Globs over listed tool names."""
    approvals: Approver = "client"

    def may_use(self, tool: str) -> bool:
        return self.tools is None or any(fnmatchcase(tool, pattern) for pattern in self.tools)

    @property
    def owner(self) -> str | None:
        """Whose jobs, undos and audit rows this caller sees. None is everyone's: the user owns the state file."""
        return None if self == LOCAL or self.name == CONSOLE.name else self.name


LOCAL = Caller()
CONSOLE = Caller("owner:console")
SCHEDULE_PREFIX = "schedule:"


def is_own(caller: str) -> bool:
    """Whether opsgate makes these calls itself, for a schedule or the console. No token's name holds a colon."""
    return ":" in caller
