"""h.move: Hug's `cmv`."""

from opsgate import Failed, InvalidInput, Plan, Word
from opsgate_hug.changes.merge_rebase import renamed_since, require_no_edits, require_ready_to_merge
from opsgate_hug.changes.plans import changed_file_effects, plan_change
from opsgate_hug.git.commits import SHORT, Head, read_head, read_range
from opsgate_hug.git.diffs import changed_paths, paths_in
from opsgate_hug.git.filenames import first_few, printable
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status, read_work_ahead
from opsgate_hug.git.worktrees import read_worktrees, require_not_checked_out
from opsgate_hug.targets import TargetInput
from opsgate_hug.tool import hug


class MoveInput(TargetInput):
    branch: Word


@hug.change("h", "move")
async def move(repo: Repo, params: MoveInput) -> Plan:
    """Move the commits after `target`, by default the last one, to `branch`, and switch to that.

    A branch that does not exist is created, and the commits keep their ids. To one that does they are copied, and if
    they conflict there, nothing changes.
    """
    name = params.branch
    await read_work_ahead(repo, params.commit_in(repo), repo.refs(HEADS + name), read_worktrees(repo))
    await require_ready_to_merge(repo)
    source, head, base = await repo.branch(), await repo.resolve("HEAD"), await params.commit_in(repo)
    if source is None or source == name:
        raise InvalidInput(
            f"HEAD is {'on that branch already' if source else 'detached'}.",
            "Switch to the branch that has the commits.",
        )
    if base == head:
        return Plan()
    tip = (await repo.refs(HEADS + name)).get(HEADS + name)
    await repo.machine.read_ahead(repo.is_ancestor(base, head), read_range(repo, head, f"^{base}"))
    if not await repo.is_ancestor(base, head):
        raise InvalidInput(f"{base[:SHORT]} is not an ancestor of HEAD.", "Name a commit from repo.log.")
    moved = await read_range(repo, head, f"^{base}")
    if tip:
        changes = await _files_written(repo, name, tip, base, head)
    else:
        await repo.require_free_name(HEADS, name)
        changes = {}

    async def apply() -> Head:
        if tip:
            await _copy_commits(repo, source, name, f"{base}..{head}")
        else:
            await _switch(repo, name, "--no-track", "--create")
        await repo.git.apply("update-ref", "-m", f"opsgate: move commits to {name}", HEADS + source, base, head)
        return await read_head(repo)

    effects = [
        f"{'switch to' if tip else 'create and switch to'} branch {name}",
        *moved.effects(f"move from {source} to {name}:"),
        f"put {source} back at {base[:SHORT]}",
    ]
    return await plan_change(
        repo,
        effects + changed_file_effects(changes),
        apply,
        writes=changes,
        sources=[tip, f"{base}..{head}"] if tip else [],
        stages=await paths_in(repo, head, f"^{base}"),
        refs=[HEADS + name],
        moves_head=True,
        basis=[base, tip],
        warnings=moved.rewrite_warnings(),
    )


async def _files_written(repo: Repo, name: str, tip: str, base: str, head: str) -> dict[str, str]:
    """What switching to an existing branch, and copying the commits onto it, may write."""
    await require_not_checked_out(repo, name)
    await require_no_edits(repo, "Moving commits to a branch that exists")
    if await repo.git.lines("rev-list", "-1", "--merges", head, f"^{base}", "--"):
        raise InvalidInput("Those commits hold a merge, which cannot be copied.", "Move them to a new branch.")
    paths = await paths_in(repo, head, f"^{base}")
    renamed = await renamed_since(repo, base, paths, tip)
    return dict.fromkeys(sorted(paths), "M") | await changed_paths(repo, base, tip) | renamed


async def _switch(repo: Repo, name: str, *flags: str) -> None:
    """A post-checkout hook cannot stop a switch, and yet its failure becomes git's."""
    try:
        await repo.git.apply("switch", "--quiet", *flags, name)
    except Failed as error:
        if await repo.branch() != name:
            raise
        repo.context.note(f"The post-checkout hook failed on {name}. {error.message}")


async def _copy_commits(repo: Repo, source: str, name: str, commits: str) -> None:
    await _switch(repo, name, "--no-guess")
    try:
        await repo.git.apply("cherry-pick", "--ff", "--keep-redundant-commits", commits)
    except BaseException as error:
        conflicts = [entry.path for entry in (await read_status(repo)).conflicts]
        if (await repo.reopened()).layout.operation:
            await repo.git.apply("cherry-pick", "--abort")
        await _switch(repo, source, "--no-guess")
        if conflicts and isinstance(error, Failed):
            raise Failed(
                printable(f"The commits conflict with {name} in {first_few(conflicts)}. Nothing was changed."),
                "Move them to a new branch, and settle the conflicts of branch.rebase there.",
            ) from error
        raise
