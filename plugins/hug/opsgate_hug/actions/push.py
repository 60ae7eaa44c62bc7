"""remote.push. Its plan never uses the network, so it tells what the last fetch knew."""

from pydantic import Field

from opsgate import Failed, InvalidInput, Plan, Word
from opsgate_hug.actions.remote import RemoteInput
from opsgate_hug.changes.leases import any_of, earlier_commits, require_at
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT, read_range
from opsgate_hug.git.config import GitConfig, read_config
from opsgate_hug.git.filenames import printable
from opsgate_hug.git.remotes import ChosenRemote, choose_remote, destinations
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.tool import hug


class LeaseInput(RemoteInput):
    lease: Word | None = Field(None, description="The commit that the remote's ref must be at")


class PushInput(LeaseInput):
    branch: Word | None = Field(None, description="Default: the current one")
    tag: Word | None = Field(None, description="Push this tag instead")
    force: bool = Field(False, description="With a lease")


@hug.change("remote", "push")
async def push(repo: Repo, params: PushInput) -> Plan:
    """Push one branch or one tag to where git's settings send it, by default its namesake. It cannot be undone.

    A branch without an upstream gets one. `force` is a destroy, and always holds a lease: it fails if the remote's
    branch or tag is not where the plan showed. For a tag, that is where it was before it was moved here.
    """
    if params.tag and params.branch:
        raise InvalidInput("A tag is pushed alone.", "Leave out branch.")
    if params.lease and not params.force:
        raise InvalidInput("Only a forced push holds a lease.", "Pass force=true, or leave out lease.")
    current, config = await repo.branch(), await read_config(repo)
    name = params.tag or params.branch or current
    if name is None:
        raise Failed("HEAD is detached, so there is no branch to push.", "Name a `branch`, or call branch.create.")
    prefix = TAGS if params.tag else HEADS
    ref, target = prefix + name, await repo.ref_target(prefix, name)
    remote = await choose_remote(repo, config, params.remote, params.branch or current, push=True)
    remote.require_no_mirror()
    destination, warnings = _destination(remote, ref, is_head=not params.tag and name == current)
    there = f"{remote.name}/{destination.removeprefix(prefix)}"
    tracking = remote.tracking_ref(destination)
    if params.lease:
        theirs: str | None = await repo.resolve(params.lease)
    else:
        theirs = (await repo.refs(tracking)).get(tracking) if tracking else None

    verb = "force-push" if params.force else "push"
    renamed = "" if destination == ref else f" as {destination}"
    commit = (await repo.find(target) if params.tag else None) or target
    effects = [f"{verb} {name} at {commit[:SHORT]} to {remote.name} ({remote.url}){renamed}"]
    tag_places = []
    if params.tag and params.force:
        tag_places = [theirs] if theirs else await _places_before_move(repo, ref)
        effects.append(f"replace the tag there, if it is at {any_of(tag_places)}")
    already_there = [f"^{theirs}"] if theirs else ["--not", f"--remotes={remote.name}"]
    sent = await read_range(repo, target, *already_there)
    effects += sent.effects("send", mark_pushed=False)
    if tag_places:
        dropped = await read_range(repo, *tag_places, "--not", target, f"--remotes={remote.name}")
        effects += dropped.effects("drop from the remote", mark_pushed=False)
    elif theirs and (lost := await read_range(repo, theirs, f"^{target}")).count:
        if not params.force:
            raise Failed(
                printable(f"{there} has {lost.count} commits that {name} lacks."),
                "Call remote.pull first. If the history was rewritten on purpose, pass force=true.",
            )
        effects += lost.effects("drop from the remote", mark_pushed=False)
    options = ["--no-follow-tags", _submodule_option(config)]
    if not params.tag and destination.startswith(HEADS) and not config.get(f"branch.{name}.remote"):
        options.append("--set-upstream")
        effects.append(f"make {there} its upstream")
    warnings += config.unfollowed("also send the annotated tags of these commits", "push.followTags")
    if config.get("push.recurseSubmodules") != "check":
        warnings += config.submodule_warnings("push.recurseSubmodules")

    async def apply() -> None:
        expected = theirs
        if tag_places:
            found = await require_at(repo, remote, destination, tag_places, pushed=target)
            expected = found.target if found else None
        lease = [f"--force-with-lease={destination}:{expected or ''}"] if params.force else []
        try:
            await repo.git.apply("push", *options, *lease, "--", remote.name, f"{ref}:{destination}")
        except Failed as error:
            if params.tag and "(already exists)" in error.message:
                await require_at(repo, remote, destination, (), repeat_with="force=true lease")
            raise

    basis = [remote.url, destination, target, theirs, *tag_places]
    return await plan_change(repo, effects, apply, undo=None, basis=basis, warnings=warnings, destroys=params.force)


async def _places_before_move(repo: Repo, tag_ref: str) -> list[str]:
    if commits := await earlier_commits(repo, tag_ref):
        return commits
    raise Failed(
        f"Nothing here says where the remote's {tag_ref.removeprefix(TAGS)} is, so a forced push has no lease to hold.",
        "Give its commit as `lease`. A push without force names that commit, if it is in the way.",
    )


def _submodule_option(config: GitConfig) -> str:
    """Submodules are never pushed. Where git would see to it that their commits are on a remote, that is checked."""
    is_checked = config.is_on("push.recurseSubmodules", "submodule.recurse")
    return "--recurse-submodules=check" if is_checked else "--recurse-submodules=no"


def _destination(remote: ChosenRemote, ref: str, *, is_head: bool) -> tuple[str, list[str]]:
    """The remote's ref that plain git would update, or else the namesake, and a warning if git would do otherwise."""
    config, name = remote.config, ref.split("/", 2)[2]

    def differs(what: str, setting: str, destination: str = ref) -> tuple[str, list[str]]:
        return destination, [f"Plain git push would {what} ({setting}). This sends only {name}, to {destination}."]

    if refspecs := config.all(remote.key("push")):
        found = destinations(refspecs, ref, is_head=is_head)
        if len(found) > 1 or (is_head and (len(refspecs) > 1 or "*" in refspecs[0] or not found)):
            return differs("send other refs", remote.key("push"), found[0] if found else ref)
        return found[0] if found else ref, []
    if ref.startswith(TAGS):
        return ref, []
    way, upstreams = config.get("push.default") or "simple", remote.upstreams(name)
    follows_upstream = way in ("upstream", "tracking")
    if follows_upstream and len(upstreams) == 1:
        return upstreams[0], []
    if follows_upstream and config.get(f"branch.{name}.remote"):
        return differs(f"refuse, as the upstream is not one branch of {remote.name}", "push.default")
    if way == "simple" and upstreams not in ([], [ref]):
        return differs(f"refuse, as the upstream is {upstreams[0].removeprefix(HEADS)}", "push.default")
    if is_head and way == "matching":
        return differs("send every branch that the remote also has", "push.default")
    if is_head and way == "nothing":
        return differs("send nothing", "push.default")
    return ref, []
