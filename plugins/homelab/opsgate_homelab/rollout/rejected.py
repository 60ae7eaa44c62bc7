"""The digests that failed in an update, so that the next one does not try them again."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import quote

from opsgate import Machine
from opsgate_homelab.rollout.registry import ImageCheck

MOST_KEPT = 20


class RejectedCheck(ImageCheck):
    """The registry's image is one that has failed here."""

    @property
    def needs_pull(self) -> bool:
        return False


async def reject(machine: Machine, name: str, digests: Iterable[str]) -> None:
    """`name` is a project's or a container's."""

    def add(new: Sequence[str]) -> None:
        kept = list(dict.fromkeys([*_read(machine, name), *new]))[-MOST_KEPT:]
        _file(machine, name).write_text("\n".join(kept), encoding="utf-8")

    await asyncio.to_thread(add, [digest for digest in digests if digest])


async def without_rejected(machine: Machine, name: str, checks: Mapping[str, ImageCheck]) -> dict[str, ImageCheck]:
    rejected, detail = await asyncio.to_thread(_read, machine, name), "this image failed before; force=true tries it"
    return {
        key: replace(RejectedCheck(**asdict(check)), detail=detail)
        if check.needs_pull and check.latest in rejected
        else check
        for key, check in checks.items()
    }


def _read(machine: Machine, name: str) -> list[str]:
    try:
        return _file(machine, name).read_text(encoding="utf-8").split()
    except FileNotFoundError:
        return []


def _file(machine: Machine, name: str) -> Path:
    return machine.context.folder(f"homelab/rejected/{machine.name}") / f"{quote(name, safe='')[:200]}.txt"
