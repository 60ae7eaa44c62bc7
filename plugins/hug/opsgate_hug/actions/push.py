"""remote.push. Its plan never uses the network, so it tells what the last fetch knew."""

from pydantic import Field

from opsgate import Failed, InvalidInput, Plan, Word
from opsgate_hug.actions.remote import RemoteInput
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT, read_range
from opsgate_hug.git.config import GitConfig, read_config
from opsgate_hug.git.filenames import printable
from opsgate_hug.git.remotes import ChosenRemote, choose_remote, destinations
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.tool import hug


class PushInput(RemoteInput):
    branch: Word | None = Field(None, description="Default: the current one")
    tag: Word | None = Field(None, description="Push this tag instead")
    force: bool = Field(False, description="With a lease")


@hug.change("remote", "push")
async def push(repo: Repo, params: PushInput) -> Plan:
    """Push one branch or one tag to where git's settings send it, by default its namesake. It cannot be undone.

    A branch without an upstream gets one. `force` is a destroy, and always holds a lease: it fails if the remote
    branch has moved from what the plan showed.
    """
    if params.tag and (params.branch or params.force):
        raise InvalidInput("A tag is pushed alone, and never by force.", "Leave out branch and force.")
    current, config = await repo.branch(), await read_config(repo)
    name = params.tag or params.branch or current
    if name is None:
        raise Failed("HEAD is detached, so there is no branch to push.", "Name a `branch`, or call branch.create.")
    prefix = TAGS if params.tag else HEADS
    ref, target = prefix + name, await repo.ref_target(prefix, name)
    remote = await choose_remote(repo, config, params.remote, params.branch or current, push=True)
    if config.is_on(remote.key("mirror")):
        raise Failed(
            printable(f"Plain git would overwrite every ref of {remote.name} ({remote.key('mirror')})."),
            "This pushes one branch or tag. Name another `remote`, or ask the user to push.",
        )
    destination, warnings = _destination(remote, ref, is_head=not params.tag and name == current)
    there = f"{remote.name}/{destination.removeprefix(prefix)}"
    tracking = remote.tracking_ref(destination)
    theirs = (await repo.refs(tracking)).get(tracking) if tracking else None

    verb = "force-push" if params.force else "push"
    renamed = "" if destination == ref else f" as {destination}"
    effects = [f"{verb} {name} at {target[:SHORT]} to {remote.name} ({remote.url}){renamed}"]
    already_there = [f"^{theirs}"] if theirs else ["--not", f"--remotes={remote.name}"]
    sent = await read_range(repo, target, *already_there)
    effects += sent.effects("send", mark_pushed=False)
    if theirs and (lost := await read_range(repo, theirs, f"^{target}")).count:
        if not params.force:
            raise Failed(
                printable(f"{there} has {lost.count} commits that {name} lacks."),
                "Call remote.pull first. If the history was rewritten on purpose, pass force=true.",
            )
        effects += lost.effects("drop from the remote", mark_pushed=False)
    options = ["--no-follow-tags", _submodule_option(config)]
    if params.force:
        options.append(f"--force-with-lease={destination}:{theirs or ''}")
    if not params.tag and destination.startswith(HEADS) and not config.get(f"branch.{name}.remote"):
        options.append("--set-upstream")
        effects.append(f"make {there} its upstream")
    warnings += config.unfollowed("also send the annotated tags of these commits", "push.followTags")
    if config.get("push.recurseSubmodules") != "check":
        warnings += config.submodule_warnings("push.recurseSubmodules")

    async def apply() -> None:
        await repo.git.apply("push", *options, "--", remote.name, f"{ref}:{destination}")

    basis = [remote.url, destination, target, theirs]
    return await plan_change(repo, effects, apply, undo=None, basis=basis, warnings=warnings, destroys=params.force)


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
