"""Remotes: list, fetch and pull. Plans never use the network, so they tell what the last fetch knew."""

from pydantic import Field

from opsgate import Failed, InvalidInput, NotFound, Paged, Plan, Result, Word, flags
from opsgate_hug.changes.autostash import plan_autostash
from opsgate_hug.changes.merge_rebase import (
    PreparedMerge,
    prepare_merge,
    prepare_rebase,
    require_no_edits,
    require_ready_to_merge,
)
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT, Head, read_head
from opsgate_hug.git.config import read_config
from opsgate_hug.git.filenames import Printable, decode, first_few, printable
from opsgate_hug.git.merge_settings import PullMode, pull_method
from opsgate_hug.git.remotes import REMOTES, ChosenRemote, choose_remote, read_urls
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.tool import RepoInput, hug
from opsgate_hug.undo.affected_files import find_affected_files


class ListRemotesInput(RepoInput, Paged):
    pass


class Remote(Result):
    name: Printable
    url: Printable
    push_url: Printable | None


@hug.read("remote", "list")
async def list_remotes(repo: Repo, params: ListRemotesInput) -> list[Remote]:
    """The remotes and their addresses."""
    rows = []
    for name, urls in (await read_urls(repo, await read_config(repo))).items():
        url, push_url = (", ".join(urls[use]) for use in ("fetch", "push"))
        rows.append(Remote(name=name, url=url, push_url=push_url if push_url != url else None))
    return rows


class RemoteInput(RepoInput):
    remote: Word | None = Field(None, description="Default: the branch's own, else origin")


def _prunes(remote: ChosenRemote) -> bool:
    return remote.config.is_on(remote.key("prune"), "fetch.prune")


def _fetch_warnings(remote: ChosenRemote, *, prune: bool, named: bool) -> list[str]:
    config = remote.config
    warnings = config.submodule_warnings("fetch.recurseSubmodules")
    if prune:
        warnings += config.unfollowed("delete tags that the remote lacks", remote.key("pruneTags"), "fetch.pruneTags")
    if not named:
        warnings += config.unfollowed("fetch every remote", "fetch.all")
    return warnings


class FetchInput(RemoteInput):
    prune: bool = False


class FetchedRefs(Result):
    updated: list[Printable]

    def text(self) -> str:
        return "\n".join(self.updated) or "Nothing new."


async def _fetch(repo: Repo, remote: ChosenRemote, *refs: str, prune: bool = False) -> None:
    # With pruneTags in the config, a prune would delete local tags.
    keep_tags = ["-c", "fetch.pruneTags=false", "-c", f"{remote.key('pruneTags')}=false"]
    await repo.git.apply(*keep_tags, "fetch", "--no-recurse-submodules", *flags(prune=prune), "--", remote.name, *refs)


@hug.change("remote", "fetch")
async def fetch(repo: Repo, params: FetchInput) -> Plan:
    """Fetch a remote's branches and tags, and say which moved (git fetch)."""
    remote = await choose_remote(repo, await read_config(repo), params.remote, await repo.branch())
    prune = params.prune or _prunes(remote)

    async def apply() -> FetchedRefs:
        before = await repo.refs()
        await _fetch(repo, remote, prune=prune)
        after = await repo.refs()
        alias = f"{REMOTES}{remote.name}/HEAD"  # which newer git creates as it fetches
        moved = sorted(ref for ref in {*before, *after} if before.get(ref) != after.get(ref) and ref != alias)
        ends = ((ref.split("/", 2)[-1], before.get(ref, "new"), after.get(ref, "gone")) for ref in moved)
        return FetchedRefs(updated=[f"{name}: {old[:SHORT]} -> {new[:SHORT]}" for name, old, new in ends])

    risks = remote.overwritten_refs()
    effects = [f"fetch {remote.name} ({remote.url})", *risks]
    if prune:
        effects.append(f"forget the branches that {remote.name} no longer has")
    warnings = _fetch_warnings(remote, prune=prune, named=bool(params.remote))
    return await plan_change(
        repo,
        effects,
        apply,
        undo=None,
        refs=[HEADS, TAGS] if risks else [],
        fetches=True,
        basis=[remote.url],
        warnings=warnings,
        destroys=bool(risks),
    )


class PullInput(RemoteInput):
    branch: Word | None = Field(None, description="The remote's branch. Default: the upstream")
    mode: PullMode | None = None


@hug.change("remote", "pull")
async def pull(repo: Repo, params: PullInput) -> Plan:
    """Fetch, then bring the upstream into the current branch (git pull).

    `mode` is ff (only a fast-forward), merge or rebase. By default it follows pull.rebase and pull.ff in git's
    config, and without them merges. The plan lists what the last fetch knew; the answer adds what came since.
    """
    await require_ready_to_merge(repo)
    if (branch := await repo.branch()) is None:
        raise Failed("HEAD is detached, so there is no branch to pull into.", "Call branch.switch first.")
    config = await read_config(repo)
    remote = await choose_remote(repo, config, params.remote, branch)
    ref = await _ref_to_pull(repo, remote, branch, params.branch)
    name, tracking = f"{remote.name}/{ref.removeprefix(HEADS)}", remote.tracking_ref(ref)
    method = pull_method(config, branch, params.mode)
    head = await repo.head()
    rebases = method.mode == "rebase" and head is not None
    autostash = await plan_autostash(repo, config, *method.autostash_keys)
    if head and method.needs_no_edits and not autostash.edited:
        await require_no_edits(repo)
    last_fetched = (await repo.refs(tracking)).get(tracking) if tracking else None
    fork = None
    if rebases and tracking and last_fetched:
        fork = await repo.git.text("merge-base", "--fork-point", tracking, "HEAD", ok=(0, 1)) or None

    async def prepare(commit: str) -> PreparedMerge:
        if rebases:
            return await prepare_rebase(repo, name, commit, method.flags, fork=fork, autostash=autostash)
        options = ["--ff"] if method.mode == "rebase" else method.flags
        return await prepare_merge(repo, name, commit, options, revision="FETCH_HEAD", autostash=autostash)

    known = await prepare(last_fetched) if last_fetched else PreparedMerge("")
    risks = remote.overwritten_refs()

    async def apply() -> Head:
        # As in git, a pull of the upstream fetches all of the remote, and any other only its own branch.
        await _fetch(repo, remote, *([ref] if params.branch or not remote.upstreams(branch) else []))
        fresh = await prepare(await _fetched_for_merge(repo, name))
        if fresh.commit != known.commit:
            if fresh.destroys:
                raise Failed(
                    printable(f"{name} was rewritten, so a rebase would drop commits. Nothing was rebased."),
                    "Repeat the call to get a plan that lists them.",
                )
            affected = await find_affected_files(repo, fresh.writes - known.writes, fresh.sources)
            if held := [*affected.ignored, *await repo.protected(affected.paths)]:
                raise Failed(
                    f"What was just fetched would overwrite ignored or protected files: {first_few(held)}. "
                    "Nothing was merged.",
                    "Repeat the call to get a plan that includes them.",
                )
            for line in (*fresh.effects, *fresh.warnings):
                repo.context.note(printable(f"After the fetch: {line}"))
        return await fresh.run(repo) if fresh.effects else await read_head(repo)

    summary = f"fetch {remote.name} ({remote.url}) and bring {name} into {branch} ({method.mode})"
    if _prunes(remote):
        summary += f", and forget branches that {remote.name} no longer has"
    warnings = [*method.warnings, *_fetch_warnings(remote, prune=_prunes(remote), named=bool(params.remote))]
    return await plan_change(
        repo,
        [summary, *risks, *known.effects[1:]],
        apply,
        writes=known.writes,
        sources=known.sources,
        refs=[HEADS, TAGS] if risks else [],
        moves_head=True,
        autostash=autostash,
        fetches=True,
        basis=[remote.url, ref, known.commit, *method.flags],
        warnings=[*known.warnings, *warnings],
        destroys=bool(risks) or known.destroys,
    )


async def _ref_to_pull(repo: Repo, remote: ChosenRemote, branch: str, given: str | None) -> str:
    if given:
        if not await repo.git.succeeds("check-ref-format", HEADS + given):  # it must not be read as a refspec
            raise InvalidInput(f"{given!r} cannot name a branch.", "branch.list with all=true shows the remote's.")
        return "HEAD" if given == "HEAD" else HEADS + given
    upstreams = remote.upstreams(branch)
    if len(upstreams) > 1:
        raise Failed(
            f"Plain git would merge several at once ({printable(f'branch.{branch}.merge')}): {first_few(upstreams)}.",
            "Name one as `branch`.",
        )
    return upstreams[0] if upstreams else HEADS + branch


async def _fetched_for_merge(repo: Repo, name: str) -> str:
    """The commit that a fetch has just marked for merging. A remote-tracking branch may be stale, or not exist."""
    first = await repo.machine.run(["head", "-n", "1", "FETCH_HEAD"], cwd=repo.layout.git_dir)
    target, is_marked, _ = decode(first.stdout).partition("\t\t")
    if is_marked and (commit := await repo.find(target)):
        return commit
    raise NotFound(printable(f"There is no branch {name}."), "branch.list with all=true shows the remote's branches.")
