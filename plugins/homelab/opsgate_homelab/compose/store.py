"""The gateway's stored record of each project, needed because a project's labels go when its containers do."""

import os
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from opsgate import Machine
from opsgate_homelab.compose.source import Source


class ProjectRecord(BaseModel):
    model_config = ConfigDict(defer_build=True)

    source: Source
    services: list[str] = Field(default_factory=list)
    """The services that had containers. They show which profiles were on."""
    digests: dict[str, str] = Field(default_factory=dict)
    """For each service, the digest of the last definition that is known to have run."""


def load_record(machine: Machine, project: str) -> ProjectRecord | None:
    return _read(_file(machine, project))


def load_records(machine: Machine) -> list[ProjectRecord]:
    return [record for file in sorted(_folder(machine).glob("*.json")) if (record := _read(file))]


def save_record(machine: Machine, record: ProjectRecord) -> None:
    file = _file(machine, record.source.name)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(record.model_dump_json(), encoding="utf-8")
    draft.replace(file)


def _read(file: Path) -> ProjectRecord | None:
    try:
        return ProjectRecord.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):  # a damaged record is written anew from the labels
        return None


def _folder(machine: Machine) -> Path:
    return machine.context.folder(f"homelab/compose/{machine.name}")


def _file(machine: Machine, project: str) -> Path:
    return _folder(machine) / f"{quote(project, safe='')[:200]}.json"
