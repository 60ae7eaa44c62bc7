"""uv's own version: self version and self update."""

import re

from opsgate import Failed, HostInput, Plan, Word
from opsgate_uv.doctor import UvVersion, inspect_uv
from opsgate_uv.process import Uv
from opsgate_uv.tool import tool


@tool.read("self", "version")
async def version(uv: Uv, params: HostInput) -> UvVersion:
    """uv's version and path on a host, or how to install it there."""
    return await inspect_uv(uv)


class SelfUpdateInput(HostInput):
    version: Word | None = None


@tool.change("self", "update")
async def update(uv: Uv, params: SelfUpdateInput) -> Plan:
    """Update uv to the latest release, or to `version`. It must have come from uv's own installer."""
    target = ["--", params.version] if params.version else []
    try:
        output = (await uv.query("self", "update", "--dry-run", *target)).error_text
    except Failed as error:
        error.hint = error.hint or "Update it with what installed it. On `local`, uv may have come with opsgate."
        raise
    now = await inspect_uv(uv)
    if now.path:
        await uv.machine.touch(now.path)
    available = re.search(r"Would update uv from \S+ to (.+)", output)

    async def apply() -> UvVersion:
        await uv.apply("self", "update", *target)
        return await inspect_uv(uv)

    effects = [f"update {now.path} from {now.version} to {available[1]}"] if available else []
    return Plan(effects, apply, locks=["uv"], result=now)
