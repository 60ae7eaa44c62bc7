"""Parking work on a branch: w.wip and unwip."""

import itertools
import re
import time

from pydantic import Field

from opsgate import Ambiguous, Failed, InvalidInput, NotFound, Plan, Result, Word
from opsgate_hug.conflicts import run_to_end
from opsgate_hug.git.commits import Head, read_commits, read_head
from opsgate_hug.git.names import encode, some
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.git.worktrees import need_not_checked_out
from opsgate_hug.integrating import merging, need_ready
from opsgate_hug.planning import plan
from opsgate_hug.staging import select, staged
from opsgate_hug.tool import Message, RepoInput, hug
from opsgate_hug.undo.snapshot import listed

PARKED = f"{HEADS}WIP/"


class Park(RepoInput):
    message: Message = Field(description="The commit message")
    stay: bool = Field(False, description="On the new branch")


class Parked(Result):
    branch: str
    commit: str | None


@hug.change("w", "wip")
async def wip(repo: Repo, params: Park) -> Plan:
    """Park every change, untracked files too, as a commit on a new WIP/ branch. Use it in place of git stash."""
    await need_ready(repo)
    head, chosen = await repo.resolve("HEAD"), await select(repo, ["."])
    name = await _branch_name(repo, params.message)
    way_back = [chosen.status.branch] if chosen.status.branch else ["--detach", head]
    paths = sorted({*chosen.paths, *(entry.path for entry in chosen.status.staged)})

    async def apply() -> Parked:
        await repo.git.apply("switch", "--quiet", "--no-track", "--create", name)
        try:
            async with staged(repo, chosen):
                await repo.git.apply("commit", "--quiet", "--file=-", stdin=encode(f"[WIP] {params.message}"))
        except BaseException:
            await repo.git.apply("switch", "--quiet", *way_back)
            await repo.git.apply("update-ref", "-d", HEADS + name, head)
            raise
        parked = Parked(branch=name, commit=await repo.head())
        if not params.stay:
            await repo.git.apply("switch", "--quiet", *way_back)
        return parked

    effects = [f"create branch {name}{' and switch to it' * params.stay}", *listed("park", paths)] if paths else []
    return await plan(repo, effects, apply, writes=paths, sources=[head], refs=[HEADS + name], warnings=chosen.warnings)


async def _branch_name(repo: Repo, message: str) -> str:
    slug = re.sub(r"[\W_]", "", message.lower())[:24] or "work"
    name, taken = f"WIP/{time.strftime('%y-%m-%d/%H%M')}.{slug}", await repo.refs(PARKED)
    if slug == "lock":  # no ref may end in .lock
        name += "1"
    choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(choice for choice in choices if HEADS + choice not in taken)


class Unpark(RepoInput):
    branch: Word | None = Field(None, description="Default: the only WIP/ branch")
    squash: bool = True


@hug.change("w", "unwip")
async def unwip(repo: Repo, params: Unpark) -> Plan:
    """Bring a WIP/ branch into this one as one commit, and delete it. With `squash` false it is merged."""
    await need_ready(repo)
    name = params.branch or await _only_parked(repo)
    commit = await repo.named(HEADS, name)
    if not (HEADS + name).startswith(PARKED):
        raise InvalidInput(f"{name} is not a WIP/ branch.", "Use branch.merge, and then branch.delete.")
    await need_not_checked_out(repo, name)
    if paths := [entry.path for entry in (await read_status(repo)).staged]:
        raise Failed(f"Staged changes would be mixed in: {some(paths)}.", "Commit or unstage them first.")
    merge = await merging(repo, name, commit, ["--squash", "--ff"] if params.squash else ["--ff"])
    [last] = await read_commits(repo, "-1", commit)
    message = f"Finish WIP: {last.subject.removeprefix('[WIP] ')}"

    async def apply() -> Head:
        if merge.effects:
            await run_to_end(repo, *merge.args)
        if params.squash and (await read_status(repo)).staged:
            await run_to_end(repo, "commit", "--quiet", f"--message={message}")
        elif params.squash:  # it brought nothing new, yet git has left its message for a commit
            await repo.machine.run(["rm", "-f", "SQUASH_MSG"], cwd=repo.layout.git_dir)
        await repo.git.apply("branch", "--delete", "--force", "--", name)
        return await read_head(repo)

    effects = [*merge.effects, f"delete branch {name}"]
    return await plan(
        repo,
        effects,
        apply,
        writes=merge.writes,
        sources=merge.sources,
        refs=[HEADS + name],
        basis=[commit],
        warnings=merge.warnings,
    )


async def _only_parked(repo: Repo) -> str:
    names = [ref.removeprefix(HEADS) for ref in await repo.refs(PARKED)]
    if not names:
        raise NotFound("There is no WIP/ branch.", "branch.list shows the others.")
    if len(names) > 1:
        raise Ambiguous(f"There are several WIP/ branches: {some(names, 20)}.", "Name one as `branch`.")
    return names[0]
