"""An installed package, and where it came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote, urlsplit

from opsgate_uv.project.package_changes import PackageChange


@dataclass(frozen=True)
class Install:
    """Undo records store this."""

    version: str
    origin: Literal["index", "url", "editable", "unknown"] = "index"
    url: str = ""
    """As a requirement gives it. One of a repository names the commit."""

    @classmethod
    def from_direct_url(cls, version: str, text: str) -> "Install":
        """From the direct_url.json that installers leave with a package that is not from an index (PEP 610)."""
        try:
            record = json.loads(text)
            url = str(record["url"])
            if repository := record.get("vcs_info"):
                url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
            if folder := record.get("subdirectory"):
                url += f"#subdirectory={folder}"
            return cls(version, "editable" if record.get("dir_info", {}).get("editable") else "url", url)
        except (ValueError, LookupError, TypeError, AttributeError):
            return cls(version, "unknown")

    @property
    def path(self) -> str | None:
        """The folder, archive or repository on the host that it came from, if any."""
        parts = urlsplit(self.url)
        if parts.scheme == "git+file":
            return unquote(parts.path.rpartition("@")[0])
        return unquote(parts.path) if parts.scheme == "file" else None

    def __str__(self) -> str:
        return f"{self.version} from {self.url}" if self.url else self.version

    def is_met_by(self, found: "Install | None") -> bool:
        return found is not None and (found == self or (self.origin == "unknown" and found.version == self.version))

    def requirement(self, name: str) -> str:
        """The argument with which `uv pip install` brings it back."""
        if self.origin == "editable":
            return f"--editable={self.url}"
        return f"{name} @ {self.url}" if self.url else f"{name}=={self.version}"


Installs = dict[str, Install]


def install_changes(before: Mapping[str, Install], after: Mapping[str, Install]) -> list[PackageChange]:
    """A package that keeps its version and changes its origin counts as reinstalled."""
    changes = []
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if old != new:
            changes.append(PackageChange(name=name, old=old.version if old else None, new=new.version if new else None))
    return changes


def with_old_versions(changes: Sequence[PackageChange], installs: Mapping[str, Install]) -> list[PackageChange]:
    """uv's report, with the versions that are really installed. It gives none for a package from a folder."""
    return [
        package.model_copy(update={"old": installs[package.name].version})
        if package.old and package.name in installs
        else package
        for package in changes
    ]
