"""What `opsgate doctor` checks for hug: that git is installed and new enough."""

import re

from opsgate import Check, Context, OpsError

MIN_VERSION = (2, 30)


async def checks(context: Context) -> list[Check]:
    fix = "Install git {}.{} or newer.".format(*MIN_VERSION)
    try:
        output = (await context.machine("local").run(["git", "--version"])).text.strip()
    except OpsError as error:
        return [Check(name="git", status="failed", detail=error.message, fix=fix)]
    version = tuple(map(int, re.findall(r"\d+", output)[:2]))
    if version < MIN_VERSION:
        return [Check(name="git", status="failed", detail=f"{output} is too old", fix=fix)]
    return [Check(name="git", status="ok", detail=output)]
