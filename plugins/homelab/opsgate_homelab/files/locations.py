"""`host:/path`, the way that `scout` names a place."""

import re
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from opsgate import HostInput, Word

_AFTER_HOSTS = re.compile(r"(?<!^tag)(?<![, ]tag):")


@dataclass(frozen=True)
class Location:
    host: str | None
    path: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """`host:/path`, `host:~/path`, a bare path, or a bare host. The host may be any selector, `tag:NAME` too."""
        if text.startswith(("/", "~", "./", "../")) or text == ".":
            return cls(None, text)
        host, *path = _AFTER_HOSTS.split(text, maxsplit=1)
        return cls(host or None, "".join(path) or None)


class TargetInput(HostInput):
    target: Word | None = Field(None, description="host:/path, or a path on `host`")

    @model_validator(mode="after")
    def _names_one_host(self) -> Self:
        if self.host and self._location.host not in (None, self.host):
            raise ValueError(f"host says {self.host} but target says {self._location.host}; a path starts with / or ~")
        return self

    @property
    def _location(self) -> Location:
        return Location.parse(self.target) if self.target else Location(None, None)

    @property
    def target_path(self) -> str | None:
        return self._location.path

    def hosts(self) -> str | None:
        return self._location.host or self.host
