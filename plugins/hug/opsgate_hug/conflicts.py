"""Commands that may stop at a conflict."""

from opsgate import Failed, Result
from opsgate_hug.git.commits import Head, read_head
from opsgate_hug.git.names import Shown, some
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status


class Stopped(Result):
    operation: str | None
    conflicts: list[Shown]


async def run_to_end(repo: Repo, *args: str) -> Head:
    try:
        await repo.git.apply(*args)
    except Failed as error:
        repo = await repo.reopened()
        operation = repo.layout.operation
        if paths := [entry.path for entry in (await read_status(repo)).conflicts]:
            finish = "then branch.continue" if operation else "and that is all"
            raise Failed(
                f"The {operation or 'change'} stopped at conflicts in {some(paths)}.",
                f"See them with w.conflicts, settle each with w.resolve, {finish}. Or go back with branch.abort.",
                result=Stopped(operation=operation, conflicts=paths),
            ) from error
        if operation:
            error.hint = f"The {operation} is still in progress: call branch.continue or branch.abort. {error.hint}"
        raise
    return await read_head(repo)
