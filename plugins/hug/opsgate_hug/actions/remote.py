"""Remotes: list, fetch, pull and push. Plans never use the network, so they tell what the last fetch knew."""

from typing import Literal

from pydantic import Field

from opsgate import Ambiguous, Failed, InvalidInput, NotFound, Paged, Plan, Result, Word, flags, suggest
from opsgate_hug.changes.conflicts import run_reporting_conflicts
from opsgate_hug.changes.merge_rebase import PreparedMerge, prepare_merge, prepare_rebase, require_ready_to_merge
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT, Head, read_head, read_range
from opsgate_hug.git.confinement import confine_url
from opsgate_hug.git.filenames import Printable, first_few, printable
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.tool import RepoInput, hug
from opsgate_hug.undo.affected_files import find_affected_files

REMOTES = "refs/remotes/"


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
    for name in await repo.git.lines("remote"):
        url = await repo.git.text("remote", "get-url", "--", name)
        push_url = await repo.git.text("remote", "get-url", "--push", "--", name)
        rows.append(Remote(name=name, url=url, push_url=push_url if push_url != url else None))
    return rows


class RemoteInput(RepoInput):
    remote: Word | None = Field(None, description="Default: the branch's own, else origin")

    async def remote_of(self, repo: Repo, branch: str | None, *, push: bool = False) -> tuple[str, str]:
        """The name of the remote to use, and its URLs joined by commas."""
        names = await repo.git.lines("remote")
        keys = [f"branch.{branch}.remote"]
        if push:
            keys = [f"branch.{branch}.pushremote", "remote.pushdefault", *keys]
        defaults = [*map(repo.layout.settings.get, keys), "origin"]
        if len(names) == 1:
            defaults.append(names[0])
        name = self.remote or next((name for name in defaults if name in names), None)
        if name is None and names:
            raise Ambiguous(f"There are several remotes: {first_few(names)}.", "Name one as `remote`.")
        if name is None or name not in names:
            message = f"There is no remote {name}." if name else "There is no remote."
            raise NotFound(message, suggest(name or "", map(printable, names)))
        urls = await repo.git.lines("remote", "get-url", "--all", *flags(push=push), "--", name)
        for url in urls:
            await confine_url(repo.machine, url, repo.root)
        return name, ", ".join(urls)


async def _overwrites_local_refs(repo: Repo, remote: str) -> list[str]:
    """A plan's lines for the fetch refspecs that write outside refs/remotes/, as those of a mirror do."""
    specs = await repo.git.lines("config", "--get-all", f"remote.{remote}.fetch", ok=(0, 1))
    risky = [spec for spec in specs if ":" in spec and not spec.partition(":")[2].startswith(REMOTES)]
    return [f"overwrite local refs, by the refspec {spec}" for spec in risky]


class FetchInput(RemoteInput):
    prune: bool = False


class FetchedRefs(Result):
    updated: list[Printable]

    def text(self) -> str:
        return "\n".join(self.updated) or "Nothing new."


async def _fetch(repo: Repo, remote: str, *, prune: bool = False) -> None:
    # With pruneTags in the config, a prune would delete local tags.
    keep_tags = ["-c", "fetch.pruneTags=false", "-c", f"remote.{remote}.pruneTags=false"]
    await repo.git.apply(*keep_tags, "fetch", "--no-recurse-submodules", *flags(prune=prune), "--", remote)


@hug.change("remote", "fetch")
async def fetch(repo: Repo, params: FetchInput) -> Plan:
    """Fetch a remote's branches and tags, and say which moved (git fetch)."""
    remote, url = await params.remote_of(repo, await repo.branch())

    async def apply() -> FetchedRefs:
        before = await repo.refs(HEADS, REMOTES, TAGS)
        await _fetch(repo, remote, prune=params.prune)
        after = await repo.refs(HEADS, REMOTES, TAGS)
        alias = f"{REMOTES}{remote}/HEAD"  # which newer git creates as it fetches
        moved = sorted(ref for ref in {*before, *after} if before.get(ref) != after.get(ref) and ref != alias)
        ends = ((ref.split("/", 2)[2], before.get(ref, "new"), after.get(ref, "gone")) for ref in moved)
        return FetchedRefs(updated=[f"{name}: {old[:SHORT]} -> {new[:SHORT]}" for name, old, new in ends])

    risks = await _overwrites_local_refs(repo, remote)
    return await plan_change(
        repo,
        [f"fetch {remote} ({url})", *risks],
        apply,
        undo=None,
        refs=[HEADS, TAGS] if risks else [],
        fetches=True,
        basis=[url],
        destroys=bool(risks),
    )


class PullInput(RemoteInput):
    branch: Word | None = Field(None, description="The remote's branch. Default: the upstream")
    mode: Literal["ff", "merge", "rebase"] | None = None


@hug.change("remote", "pull")
async def pull(repo: Repo, params: PullInput) -> Plan:
    """Fetch, then bring the upstream into the current branch (git pull).

    `mode` is ff (only a fast-forward), merge or rebase. By default it follows pull.rebase and pull.ff in git's
    config, and without them merges. The plan lists what the last fetch knew; the answer adds what came since.
    """
    await require_ready_to_merge(repo)
    if (branch := await repo.branch()) is None:
        raise Failed("HEAD is detached, so there is no branch to pull into.", "Call branch.switch first.")
    remote, url = await params.remote_of(repo, branch)
    name = f"{remote}/{params.branch or _upstream_name(repo, branch, remote) or branch}"
    mode = params.mode or await _configured_mode(repo, branch)

    async def prepare() -> PreparedMerge | None:
        commit = (await repo.refs(REMOTES + name)).get(REMOTES + name)
        if commit and mode == "rebase" and await repo.head():
            return await prepare_rebase(repo, name, commit)
        return await prepare_merge(repo, name, commit, ["--ff-only" if mode == "ff" else "--ff"]) if commit else None

    known = await prepare() or PreparedMerge("")
    risks = await _overwrites_local_refs(repo, remote)

    async def apply() -> Head:
        await _fetch(repo, remote)
        if (fresh := await prepare()) is None:
            raise NotFound(f"There is no branch {name}.", "branch.list with all=true shows the remote's branches.")
        if fresh.commit != known.commit:
            affected = await find_affected_files(repo, fresh.writes - known.writes, fresh.sources)
            if held := [*affected.ignored, *await repo.protected(affected.paths)]:
                raise Failed(
                    f"What was just fetched would overwrite ignored or protected files: {first_few(held)}. "
                    "Nothing was merged.",
                    "Repeat the call to get a plan that includes them.",
                )
            for line in (*fresh.effects, *fresh.warnings):
                repo.context.note(printable(f"After the fetch: {line}"))
        return await run_reporting_conflicts(repo, *fresh.args) if fresh.effects else await read_head(repo)

    effects = [f"fetch {remote} ({url}) and bring {name} into {branch} ({mode})", *risks, *known.effects[1:]]
    basis = [url, known.commit]
    return await plan_change(
        repo,
        effects,
        apply,
        writes=known.writes,
        sources=known.sources,
        refs=[HEADS, TAGS] if risks else [],
        moves_head=True,
        fetches=True,
        basis=basis,
        warnings=known.warnings,
        destroys=bool(risks),
    )


def _upstream_name(repo: Repo, branch: str, remote: str) -> str | None:
    settings = repo.layout.settings
    merge = settings.get(f"branch.{branch}.merge", "")
    return merge.removeprefix(HEADS) if merge and settings.get(f"branch.{branch}.remote") == remote else None


async def _configured_mode(repo: Repo, branch: str) -> str:
    rebase = repo.layout.settings.get(f"branch.{branch}.rebase")
    if not rebase:
        rebase = await repo.git.text("config", "pull.rebase", ok=(0, 1))
    if rebase.lower() not in ("", "false", "no", "off", "0"):
        return "rebase"
    return "ff" if await repo.git.text("config", "pull.ff", ok=(0, 1)) == "only" else "merge"


class PushInput(RemoteInput):
    branch: Word | None = Field(None, description="Default: the current one")
    tag: Word | None = Field(None, description="Push this tag instead")
    force: bool = Field(False, description="With a lease")


@hug.change("remote", "push")
async def push(repo: Repo, params: PushInput) -> Plan:
    """Push one branch to its namesake on the remote, or one tag (git push). It cannot be undone.

    A branch without an upstream gets one. `force` is a destroy, and always holds a lease: it fails if the remote
    branch has moved from what the plan showed.
    """
    if params.tag and (params.branch or params.force):
        raise InvalidInput("A tag is pushed alone, and never by force.", "Leave out branch and force.")
    name = params.tag or params.branch or await repo.branch()
    if name is None:
        raise Failed("HEAD is detached, so there is no branch to push.", "Name a `branch`, or call branch.create.")
    prefix = TAGS if params.tag else HEADS
    ref, target = prefix + name, await repo.ref_target(prefix, name)
    remote, url = await params.remote_of(repo, name, push=True)
    theirs = None if params.tag else (await repo.refs(f"{REMOTES}{remote}/{name}")).get(f"{REMOTES}{remote}/{name}")
    verb = "force-push" if params.force else "push"
    effects = [f"{verb} {name} at {target[:SHORT]} to {remote} ({url})"]
    already_there = [f"^{theirs}"] if theirs else ["--not", f"--remotes={remote}"]
    sent = await read_range(repo, target, *already_there)
    effects += sent.effects("send", mark_pushed=False)
    if theirs and (lost := await read_range(repo, theirs, f"^{target}")).count:
        if not params.force:
            raise Failed(
                f"{remote}/{name} has {lost.count} commits that {name} lacks.",
                "Call remote.pull first. If the history was rewritten on purpose, pass force=true.",
            )
        effects += lost.effects("drop from the remote", mark_pushed=False)
    options = ["--no-follow-tags", "--recurse-submodules=no"]
    if params.force:
        options.append(f"--force-with-lease={ref}:{theirs or ''}")
    if not params.tag and f"branch.{name}.remote" not in repo.layout.settings:
        options.append("--set-upstream")
        effects.append(f"make {remote}/{name} its upstream")

    async def apply() -> None:
        await repo.git.apply("push", *options, "--", remote, f"{ref}:{ref}")

    return await plan_change(repo, effects, apply, undo=None, basis=[url, target, theirs], destroys=params.force)
