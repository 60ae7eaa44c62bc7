"""Branches: list, create, switch, rename and delete."""

from pydantic import Field

from opsgate import Ambiguous, NotFound, Paged, Plan, Result, Word
from opsgate_hug.changes.plans import changed_file_effects, plan_change
from opsgate_hug.git.commits import ALL_REFS, SHORT, Head, read_head, read_range
from opsgate_hug.git.config import read_config
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import Printable, printable
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.tracking import start_point
from opsgate_hug.git.worktrees import require_not_checked_out
from opsgate_hug.tool import RepoInput, hug

_COLUMNS = ("HEAD", "refname", "symref", "objectname", "upstream:short", "upstream:track,nobracket")
_FORMAT = "%00".join(f"%({column})" for column in (*_COLUMNS, "committerdate:iso-strict", "subject"))


class ListRefsInput(RepoInput, Paged):
    contains: Word | None = None

    async def flags(self, repo: Repo) -> list[str]:
        return [f"--contains={await repo.resolve(self.contains)}"] if self.contains else []


class ListBranchesInput(ListRefsInput):
    all: bool = Field(False, description="With remote branches")
    verbose: bool = False
    merged: bool | None = Field(None, description="Into HEAD")


class Branch(Result):
    name: Printable
    current: bool
    remote: bool
    commit: str
    upstream: Printable | None
    ahead: int | None
    behind: int | None
    date: str
    subject: Printable
    verbose: bool = Field(exclude=True)

    def text(self) -> str:
        distance = "gone" if self.ahead is None else f"+{self.ahead} -{self.behind}"
        tracking = f" [{self.upstream} {distance}]" if self.upstream else ""
        detail = f" {self.date[:10]} {self.subject}" if self.verbose else ""
        mark = "* " if self.current else ""
        return f"{mark}{self.name} {self.commit[:SHORT]}{tracking}{detail}"


@hug.read("branch", "list")
async def list_branches(repo: Repo, params: ListBranchesInput) -> list[Branch]:
    """Branches with their distance from upstream: the current one, then the most recently changed."""
    flags = await params.flags(repo)
    if params.merged is not None:
        head = await repo.resolve("HEAD")
        flags.append(f"--merged={head}" if params.merged else f"--no-merged={head}")
    prefixes = [HEADS, "refs/remotes/"] if params.all else [HEADS]
    branches = []
    for line in await repo.git.lines("for-each-ref", "--sort=-committerdate", f"--format={_FORMAT}", *flags, *prefixes):
        mark, ref, alias, commit, upstream, track, date, subject = line.split("\0")
        if alias:
            continue
        counts = {word: int(count) for word, _, count in (part.partition(" ") for part in track.split(", ")) if count}
        tracked = upstream and track != "gone"
        branches.append(
            Branch(
                name=ref.split("/", 2)[2],
                current=mark == "*",
                remote=not ref.startswith(HEADS),
                commit=commit,
                upstream=upstream or None,
                ahead=counts.get("ahead", 0) if tracked else None,
                behind=counts.get("behind", 0) if tracked else None,
                date=date,
                subject=subject,
                verbose=params.verbose,
            )
        )
    return sorted(branches, key=lambda branch: (not branch.current, branch.remote))


class RefNameInput(RepoInput):
    name: Word


class CreateBranchInput(RefNameInput):
    target: Word | None = Field(None, description="Where it starts. Default: HEAD")
    switch: bool = True


@hug.change("branch", "create")
async def create(repo: Repo, params: CreateBranchInput) -> Plan:
    """Create a branch and, unless `switch` is false, switch to it (git switch -c)."""
    await repo.require_free_name(HEADS, params.name)
    switches = params.switch and repo.layout.work_tree is not None
    start = await repo.head() if switches and not params.target else await repo.resolve(params.target or "HEAD")
    effect = f"create branch {params.name}" + (f" at {start[:SHORT]}" if start else "")
    starts, tracking = [], []
    if start:
        point = await start_point(repo, await read_config(repo), params.name, params.target, start)
        starts, tracking = [point.argument], point.effects
    if switches:
        effects = [f"{effect} and switch to it", *tracking]
        return await _plan_switch(repo, effects, start, ["--create", params.name, *starts], params.name)

    async def apply() -> None:
        await repo.git.apply("branch", "--", params.name, *starts)

    return await plan_change(repo, [effect, *tracking], apply, undo=None, refs=[HEADS + params.name], basis=[start])


class SwitchInput(RefNameInput):
    detach: bool = Field(False, description="name is any commit")


@hug.change("branch", "switch")
async def switch(repo: Repo, params: SwitchInput) -> Plan:
    """Switch to a branch, taking local edits along (git switch). A name that only a remote has is tracked."""
    name = params.name
    if params.detach:
        commit = await repo.resolve(name)
        return await _plan_switch(repo, [f"detach HEAD at {commit[:SHORT]}"], commit, ["--detach", commit])
    if name == await repo.branch():
        return Plan()
    refs = await repo.refs(HEADS, "refs/remotes/")
    remotes = [ref for ref in refs if ref.startswith("refs/remotes/") and ref.split("/", 3)[3:] == [name]]
    if HEADS + name in refs or not remotes:
        await require_not_checked_out(repo, name)
        return await _plan_switch(repo, [f"switch to {name}"], await repo.ref_target(HEADS, name), ["--no-guess", name])
    config = await read_config(repo)
    if config.is_off("checkout.guess"):
        raise NotFound(
            f"There is no local branch {name}, and checkout.guess is off.",
            printable(f"Use branch.create with {remotes[0].split('/', 2)[2]} as target."),
        )
    if (preferred := f"refs/remotes/{config.get('checkout.defaultRemote') or ''}/{name}") in remotes:
        remotes = [preferred]
    if len(remotes) > 1:
        raise Ambiguous(f"Several remotes have {name}: {', '.join(remotes)}.", "Use branch.create with one as target.")
    [remote] = remotes
    point = await start_point(repo, config, name, remote, refs[remote])
    effect = (
        f"create branch {name}, {'tracking' if point.effects else 'at'} {remote.split('/', 2)[2]}, and switch to it"
    )
    return await _plan_switch(repo, [effect], refs[remote], ["--create", name, point.argument], name)


async def _plan_switch(
    repo: Repo, summary: list[str], commit: str | None, args: list[str], creates: str | None = None
) -> Plan:
    repo.require_work_tree()
    repo.require_no_operation()
    head = await repo.head()
    changes = await changed_paths(repo, head, commit)
    stranded = []
    if head and not await repo.branch():
        stranded = (await read_range(repo, head, f"^{commit}", "--not", *ALL_REFS)).effects("leave on no branch")

    async def apply() -> Head:
        await repo.git.apply("switch", "--quiet", *args)
        return await read_head(repo)

    effects = [*summary, *stranded, *changed_file_effects(changes)]
    sources = [commit] if commit else []
    return await plan_change(
        repo,
        effects,
        apply,
        undo="work" if stranded else None,
        writes=changes,
        sources=sources,
        refs=[HEADS + creates] if creates else [],
        moves_head=True,
        basis=[commit],
        warnings=(await read_config(repo)).submodule_warnings() if changes else [],
    )


class RenameBranchInput(RepoInput):
    name: Word | None = Field(None, description="Default: the current branch")
    new_name: Word


@hug.change("branch", "rename")
async def rename(repo: Repo, params: RenameBranchInput) -> Plan:
    """Rename a branch (git branch -m). It never replaces another."""
    current = await repo.branch()
    old = params.name or current or "HEAD"
    if old != current:
        await repo.ref_target(HEADS, old)
    if old == params.new_name:
        return Plan()
    await repo.require_free_name(HEADS, params.new_name)

    async def apply() -> None:
        await repo.git.apply("branch", "--move", "--", old, params.new_name)

    effect, refs = f"rename branch {old} to {params.new_name}", [HEADS + old, HEADS + params.new_name]
    return await plan_change(repo, [effect], apply, undo=None, refs=refs, moves_head=old == current)


@hug.change("branch", "delete", destroys=True)
async def delete(repo: Repo, params: RefNameInput) -> Plan:
    """Delete a local branch, merged or not (git branch -D). The plan lists the commits that only it holds."""
    name = params.name
    commit = await repo.ref_target(HEADS, name)
    await require_not_checked_out(repo, name)
    only_here = await read_range(repo, commit, "--not", f"--exclude={name}", "--branches", "--tags")

    async def apply() -> None:
        await repo.git.apply("branch", "--delete", "--force", "--", name)

    effects = [f"delete branch {name} at {commit[:SHORT]} in {repo.root}", *only_here.effects("drop unmerged commit")]
    return await plan_change(repo, effects, apply, undo="refs", refs=[HEADS + name], basis=[commit])
