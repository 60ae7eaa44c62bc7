"""Which uv a host has, for `opsgate doctor` and for self version."""

import re

from opsgate import Check, Context, MissingProgram, OpsError, Result
from opsgate_uv.process import HOW_TO_INSTALL, Uv

MIN_VERSION = (0, 13)


class UvVersion(Result):
    installed: bool
    version: str | None = None
    path: str | None = None
    advice: str | None = None
    """How to get a uv that opsgate can use, if this is not one."""


async def inspect_uv(uv: Uv) -> UvVersion:
    try:
        version = (await uv.query("--version")).text.split()[1]
    except MissingProgram:
        return UvVersion(installed=False, advice=HOW_TO_INSTALL)
    path = (await uv.machine.shell('command -v "$1"', uv.program)).text.rstrip("\n")
    is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_VERSION
    needed = ".".join(map(str, MIN_VERSION))
    advice = f"opsgate needs uv {needed} or later. Use uv self update, or what installed it."
    return UvVersion(installed=True, version=version, path=path, advice=advice if is_old else None)


async def checks(context: Context) -> list[Check]:
    try:
        found = await inspect_uv(Uv(context.machine("local")))
    except OpsError as error:
        return [Check(name="uv", status="failed", detail=error.message, fix=error.hint)]
    detail = f"{found.version} at {found.path}" if found.installed else "not installed"
    return [Check(name="uv", status="warning" if found.advice else "ok", detail=detail, fix=found.advice or "")]
