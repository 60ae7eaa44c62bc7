"""How each project's last backup went. The gateway keeps this, so that no read has to open a repository for it."""

import asyncio
import os
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, ValidationError

from opsgate import Machine


class LastBackup(BaseModel):
    """It is stored, so a new field needs a default."""

    model_config = ConfigDict(defer_build=True)

    made: datetime | None = None
    """When the last complete one began."""
    failure: str = ""
    """Why a later attempt failed, if one did."""


async def last_backups(machine: Machine) -> dict[str, LastBackup]:
    """By project. It costs no round trip."""
    return await asyncio.to_thread(lambda: {unquote(f.stem): _read(f) for f in _folder(machine).glob("*.json")})


async def record_success(machine: Machine, project: str, made: datetime) -> None:
    await asyncio.to_thread(lambda: _write(_file(machine, project), LastBackup(made=made)))


async def record_failure(machine: Machine, project: str, why: str) -> None:
    def record() -> None:
        file = _file(machine, project)
        _write(file, LastBackup(made=_read(file).made, failure=machine.context.mask(why)[:300]))

    await asyncio.to_thread(record)


def _read(file: Path) -> LastBackup:
    try:
        return LastBackup.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return LastBackup()


def _write(file: Path, last: LastBackup) -> None:
    draft = file.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(last.model_dump_json(), encoding="utf-8")
    draft.replace(file)


def _folder(machine: Machine) -> Path:
    return machine.context.folder(f"homelab/backups/{machine.name}")


def _file(machine: Machine, project: str) -> Path:
    return _folder(machine) / f"{quote(project, safe='')[:200]}.json"
