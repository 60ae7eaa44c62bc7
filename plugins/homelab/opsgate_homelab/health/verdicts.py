"""The verdicts of slow checks, kept on disk so that neither this process nor the next repeats them soon."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from opsgate import Machine
from opsgate_homelab.health.findings import Severity


class KeptVerdict(BaseModel):
    model_config = ConfigDict(defer_build=True)

    until: float
    severity: Severity | None = None
    """None if there is nothing to report."""
    evidence: str = ""


class Verdicts(BaseModel):
    """Each is found by its basis: all that it rests on, as JSON values."""

    model_config = ConfigDict(defer_build=True)

    by_digest: dict[str, KeptVerdict]

    def get(self, basis: object) -> KeptVerdict | None:
        return self.by_digest.get(_digest(basis))

    def keep(self, basis: object, seconds: float, severity: Severity | None = None, evidence: str = "") -> None:
        self.by_digest[_digest(basis)] = KeptVerdict(until=time.time() + seconds, severity=severity, evidence=evidence)


@asynccontextmanager
async def kept_verdicts(machine: Machine, check: str) -> AsyncIterator[Verdicts]:
    """One check's, on one host. They are only a cache: a file that cannot be read counts as empty."""

    def file() -> Path:
        return machine.context.folder(f"homelab/triage/{machine.name}") / f"{check}.json"

    before = await asyncio.to_thread(lambda: _read(file()))
    verdicts = Verdicts(by_digest=dict(before))
    try:
        yield verdicts
    finally:
        if verdicts.by_digest != before:
            await asyncio.to_thread(lambda: _write(file(), verdicts))


def _digest(basis: object) -> str:
    return hashlib.sha256(json.dumps(basis).encode()).hexdigest()[:32]


def _read(file: Path) -> dict[str, KeptVerdict]:
    try:
        stored = Verdicts.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return {}
    return {digest: verdict for digest, verdict in stored.by_digest.items() if verdict.until > time.time()}


def _write(file: Path, verdicts: Verdicts) -> None:
    draft = file.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(verdicts.model_dump_json(), encoding="utf-8")
    draft.replace(file)
