"""uv itself."""

import re

from opsgate import Check, Context, Failed, HostInput, MissingProgram, OpsError, Plan, Result, Word
from opsgate_uv.program import HOW_TO_INSTALL, Uv
from opsgate_uv.tool import tool

OLDEST = (0, 13)


class UvVersion(Result):
    installed: bool
    version: str | None = None
    path: str | None = None
    advice: str | None = None
    """How to get a uv that opsgate can use, if this is not one."""


async def _inspect(uv: Uv) -> UvVersion:
    try:
        version = (await uv.look("--version")).text.split()[1]
    except MissingProgram:
        return UvVersion(installed=False, advice=HOW_TO_INSTALL)
    path = (await uv.machine.shell('command -v "$1"', uv.program)).text.rstrip("\n")
    is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST
    advice = f"opsgate needs uv {OLDEST[0]}.{OLDEST[1]} or later. Use uv self update, or what installed it."
    return UvVersion(installed=True, version=version, path=path, advice=advice if is_old else None)


@tool.read("self", "version")
async def version(uv: Uv, params: HostInput) -> UvVersion:
    """uv's version and path on a host, or how to install it there."""
    return await _inspect(uv)


class Update(HostInput):
    version: Word | None = None


@tool.change("self", "update")
async def update(uv: Uv, params: Update) -> Plan:
    """Update uv to the latest release, or to `version`. It must have come from uv's own installer."""
    target = ["--", params.version] if params.version else []
    try:
        said = (await uv.look("self", "update", "--dry-run", *target)).error_text
    except Failed as error:
        error.hint = error.hint or "Update it with what installed it. On `local`, uv may have come with opsgate."
        raise
    now = await _inspect(uv)
    step = re.search(r"Would update uv from \S+ to (.+)", said)

    async def apply() -> UvVersion:
        await uv.do("self", "update", *target)
        return await _inspect(uv)

    return Plan([f"update {now.path} from {now.version} to {step[1]}"] if step else [], apply, locks=["uv"], result=now)


async def checks(context: Context) -> list[Check]:
    try:
        found = await _inspect(Uv(context.machine("local")))
    except OpsError as error:
        return [Check(name="uv", status="failed", detail=error.message, fix=error.hint)]
    detail = f"{found.version} at {found.path}" if found.installed else "not installed"
    return [Check(name="uv", status="warning" if found.advice else "ok", detail=detail, fix=found.advice or "")]
