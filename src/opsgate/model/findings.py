"""Something that needs attention, with the call to make next."""

import shlex
from typing import Literal, Self

from opsgate.model.results import HostResult, Result

Severity = Literal["critical", "warning", "info"]


class NextCall(Result):
    """In the form that `gateway.batch` and `gateway.run` take."""

    tool: str
    arguments: dict[str, str]

    @classmethod
    def of(cls, name: str, /, **arguments: str) -> Self:
        """`name` is dotted: `flux.container.logs`."""
        tool, *path = name.split(".")
        return cls(tool=tool, arguments=dict(zip(("action", "subaction"), path, strict=False)) | arguments)

    def text(self) -> str:
        return " ".join([self.tool, *(f"{name}={shlex.quote(value)}" for name, value in self.arguments.items())])


class Finding(HostResult):
    severity: Severity
    kind: str
    subject: str
    evidence: str
    next: NextCall

    def text(self) -> str:
        where = f"{self.subject} on {self.host}" if self.host not in ("", self.subject) else self.subject
        lines = [f"{self.severity} {self.kind}, {where}: {self.evidence}", f"next: {self.next.text()}"]
        # No text from a host may start a line, where it could pass for another finding.
        return "\n  ".join(line.replace("\n", " ") for line in lines)
