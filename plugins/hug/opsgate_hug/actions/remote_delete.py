"""remote.delete. Its plan never uses the network, so it tells what is known here."""

from dataclasses import replace

from pydantic import Field, model_validator

from opsgate import InvalidInput, NotFound, Plan, Result, Word, suggest, together
from opsgate_hug.actions.push import LeaseInput
from opsgate_hug.changes.leases import RemoteRef, any_of, earlier_commits, require_at
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT, read_range
from opsgate_hug.git.config import read_config
from opsgate_hug.git.filenames import Printable, first_few, printable
from opsgate_hug.git.remotes import REMOTES, ChosenRemote, choose_remote
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.tool import hug

_USUAL_DEFAULTS = ("main", "master")


class DeleteRemoteRefInput(LeaseInput):
    branch: Word | None = Field(None, description="Its name on the remote")
    tag: Word | None = None

    @model_validator(mode="after")
    def _names_one(self) -> "DeleteRemoteRefInput":
        if bool(self.branch) == bool(self.tag):
            raise ValueError("give one of branch and tag")
        return self


class DeletedRemoteRef(Result):
    commit: str
    put_back: Printable


@hug.change("remote", "delete", destroys=True)
async def delete(repo: Repo, params: DeleteRemoteRefInput) -> Plan:
    """Delete a remote's `branch` or `tag` (git push --delete). The one here stays. The answer says how to put it back.

    It fails unless the remote's is at a commit that the plan showed: for a branch, where the last fetch saw it, and
    for a tag, where it is or was here. `lease` names another.
    """
    kind, name = ("tag", params.tag) if params.tag else ("branch", params.branch or "")
    ref = (TAGS if params.tag else HEADS) + name
    await repo.machine.read_ahead(
        repo.git.succeeds("check-ref-format", ref), read_config(repo), repo.branch(), repo.refs()
    )
    if name == "HEAD" or not await repo.git.succeeds("check-ref-format", ref):
        raise InvalidInput(f"{name!r} cannot name a {kind}.", "Give one whole name, never a pattern.")
    config, refs = await read_config(repo), await repo.refs()
    remote = await choose_remote(repo, config, params.remote, params.branch or await repo.branch(), push=True)
    remote.require_no_mirror()
    tracking = None if params.tag else remote.tracking_ref(ref)
    if params.lease:
        commits = [await repo.resolve(params.lease)]
    elif params.tag:
        commits = await _known_tag_commits(repo, ref, refs)
    else:
        commits = [_last_fetched(remote, name, tracking, refs)]

    async def apply() -> DeletedRemoteRef:
        if (found := await require_at(repo, remote, ref, commits)) is None:
            hint = "Check the name." if params.tag else "remote.fetch with prune=true forgets it here too."
            raise NotFound(printable(f"{remote.name} has no {kind} {name}."), hint)
        options = ["--no-follow-tags", "--recurse-submodules=no", f"--force-with-lease={ref}:{found.target}"]
        await repo.git.apply("push", *options, "--", remote.name, f":{ref}")
        return DeletedRemoteRef(commit=found.commit, put_back=_put_back(remote, kind, ref, found, refs.get(ref)))

    elsewhere = _other_refs(tracking, f"{REMOTES}{remote.name}/")
    anywhere = [*_other_refs(tracking, REMOTES), "--branches", "--tags"]
    dropped, lost = await together(read_range(repo, *commits, "--not", *others) for others in (elsewhere, anywhere))
    effects = [f"delete {kind} {name} on {remote.name} ({remote.url}), if it is at {any_of(commits)}"]
    effects += dropped.effects(f"leave on no branch of {remote.name}:", mark_pushed=False)
    warnings = [] if params.tag else await _branch_warnings(repo, remote, name, refs)
    if lost.count:
        warnings.append(f"No other ref known here holds {lost.count} of these commits, so git may delete them.")
    plan = await plan_change(repo, effects, apply, undo=None, basis=[remote.url, ref, *commits], warnings=warnings)
    return replace(plan, acts_as=["hug.remote.push"])


async def _known_tag_commits(repo: Repo, ref: str, refs: dict[str, str]) -> list[str]:
    here = await repo.find(refs[ref]) if ref in refs else None
    if commits := list(dict.fromkeys(filter(None, [here, *await earlier_commits(repo, ref)]))):
        return commits
    raise NotFound(
        f"There is no tag {ref.removeprefix(TAGS)} here, so nothing says where the remote's is.",
        "remote.fetch brings the remote's tags. Or give its commit as `lease`.",
    )


def _last_fetched(remote: ChosenRemote, name: str, tracking: str | None, refs: dict[str, str]) -> str:
    if tracking and tracking in refs:
        return refs[tracking]
    prefix = f"{REMOTES}{remote.name}/"
    names = [printable(ref.removeprefix(prefix)) for ref in refs if ref.startswith(prefix) and ref != f"{prefix}HEAD"]
    raise NotFound(
        printable(f"The last fetch saw no branch {name} on {remote.name}."),
        f"Call remote.fetch, or give its commit as `lease`. {suggest(name, names)}",
    )


def _other_refs(tracking: str | None, prefix: str) -> list[str]:
    """For rev-list: the refs under a prefix, but for the branch that goes and any alias of it."""
    return [*(f"--exclude={name}" for name in (tracking, f"{REMOTES}*/HEAD") if name), f"--glob={prefix}*"]


async def _branch_warnings(repo: Repo, remote: ChosenRemote, name: str, refs: dict[str, str]) -> list[str]:
    warnings, alias = [], f"{REMOTES}{remote.name}/HEAD"
    default = await repo.git.text("symbolic-ref", "-q", alias, ok=(0, 1)) if alias in refs else ""
    if default == remote.tracking_ref(HEADS + name) or (not default and name in _USUAL_DEFAULTS):
        verb = "is" if default else "may be"
        warnings.append(f"{name} {verb} the default branch of {remote.name}. Most servers refuse to delete that.")
    branches = (ref.removeprefix(HEADS) for ref in refs if ref.startswith(HEADS))
    if followers := [branch for branch in branches if HEADS + name in remote.upstreams(branch)]:
        warnings.append(f"It is the upstream of {first_few(followers)}.")
    return warnings


def _put_back(remote: ChosenRemote, kind: str, ref: str, was: RemoteRef, here: str | None) -> str:
    name = ref.split("/", 2)[2]
    push = f"remote.push remote={remote.name} {kind}={name}."
    if here == was.target:
        return push
    if here is None:
        stay = " switch=false" if kind == "branch" else ""
        message = "" if was.target == was.commit else " with a message"
        return f"{kind}.create name={name} target={was.commit[:SHORT]}{stay}{message}, then {push}"
    return f"The {kind} {name} here differs, so the user must run: git push {remote.name} {was.commit}:{ref}"
