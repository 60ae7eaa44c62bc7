"""The gateway's stored record of each project, needed because a project's labels go when its containers do."""

import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from opsgate import Machine
from opsgate_homelab.compose.source import Source

_writing = threading.Lock()
"""So that a read's merge cannot drop the digests that a change is saving."""


class ProjectRecord(BaseModel):
    model_config = ConfigDict(defer_build=True)

    source: Source
    services: list[str] = Field(default_factory=list)
    """The services that had containers. They show which profiles were on."""
    digests: dict[str, str] = Field(default_factory=dict)
    """For each service, the digest of the last definition that is known to have run."""
    moved_to: str = ""
    """The host that it was moved to, until it has containers here again."""


async def load_records(machine: Machine) -> list[ProjectRecord]:
    def load() -> list[ProjectRecord]:
        return [record for file in sorted(_folder(machine).glob("*.json")) if (record := _read(file))]

    return await asyncio.to_thread(load)


async def load_record(machine: Machine, project: str) -> ProjectRecord | None:
    return await asyncio.to_thread(lambda: _read(_file(machine, project)))


async def save_record(machine: Machine, record: ProjectRecord) -> None:
    def save() -> None:
        with _writing:
            _write(machine, record)

    await asyncio.to_thread(save)


async def forget_record(machine: Machine, project: str) -> None:
    await asyncio.to_thread(lambda: _file(machine, project).unlink(missing_ok=True))


async def merge_records(machine: Machine, seen: Sequence[ProjectRecord]) -> list[ProjectRecord]:
    """Store what containers' labels say now. Each record comes back with the digests that were already known."""

    def merge(record: ProjectRecord) -> ProjectRecord:
        with _writing:
            old = _read(_file(machine, record.source.name))
            if old and not record.services:
                return old
            merged = record.model_copy(update={"digests": old.digests if old else {}})
            if merged != old:
                _write(machine, merged)
            return merged

    return await asyncio.to_thread(lambda: [merge(record) for record in seen])


def _write(machine: Machine, record: ProjectRecord) -> None:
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
