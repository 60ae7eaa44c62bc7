"""Running the git commands that may stop at a conflict: merge, rebase, cherry-pick, revert and stash apply."""

from opsgate import Failed, Result
from opsgate_hug.git.commits import Head, read_head
from opsgate_hug.git.filenames import Printable, first_few
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status


class StoppedOperation(Result):
    operation: str | None
    conflicts: list[Printable]


async def run_reporting_conflicts(repo: Repo, *args: str) -> Head:
    """Run git and return the new HEAD. If it stops at conflicts, the error names them and says how to go on."""
    try:
        done = await repo.git.apply(*args)
    except Failed as error:
        repo = await repo.reopened()
        operation = repo.layout.operation
        if paths := [entry.path for entry in (await read_status(repo)).conflicts]:
            finish = "then branch.continue" if operation else "and that is all"
            raise Failed(
                f"The {operation or 'change'} stopped at conflicts in {first_few(paths)}.",
                f"See them with w.conflicts, settle each with w.resolve, {finish}. Or go back with branch.abort.",
                result=StoppedOperation(operation=operation, conflicts=paths),
            ) from error
        if operation:
            error.hint = f"The {operation} is still in progress: call branch.continue or branch.abort. {error.hint}"
        raise
    if "resulted in conflicts" in done.text + done.error_text:  # which git does not count as a failure
        paths = [entry.path for entry in (await read_status(repo)).conflicts]
        repo.context.note(
            f"It is done, but putting local edits back left conflicts in {first_few(paths) or 'untracked files'}. "
            "Settle them with w.resolve. The edits are also kept as stash@{0}."
        )
    return await read_head(repo)
