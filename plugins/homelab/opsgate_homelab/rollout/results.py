"""The result of an update, and of its undo."""

from typing import Literal

from pydantic import Field

from opsgate import HostResult, Result
from opsgate_homelab.logs.lines import LogRow
from opsgate_homelab.rollout.registry import ImageStatus

MemberStatus = ImageStatus | Literal["updated", "rolled_back", "kept", "skipped"]
"""`kept`: the update failed, and this one stays on its new image."""


class MemberRow(Result):
    name: str
    image: str
    status: MemberStatus
    old_id: str | None = None
    new_id: str | None = None
    health: str = ""
    detail: str = ""


class UpdateResult(HostResult):
    name: str
    services: list[MemberRow]
    snapshots: list[str] = Field(default_factory=list)
    backup_id: str | None = None
    logs: list[LogRow] = Field(default_factory=list)
