import re

from opsgate import Check, Context, OpsError

OLDEST = (2, 30)


async def checks(context: Context) -> list[Check]:
    fix = "Install git {}.{} or newer.".format(*OLDEST)
    try:
        said = (await context.machine("local").run(["git", "--version"])).text.strip()
    except OpsError as error:
        return [Check(name="git", status="failed", detail=error.message, fix=fix)]
    version = tuple(map(int, re.findall(r"\d+", said)[:2]))
    if version < OLDEST:
        return [Check(name="git", status="failed", detail=f"{said} is too old", fix=fix)]
    return [Check(name="git", status="ok", detail=said)]
