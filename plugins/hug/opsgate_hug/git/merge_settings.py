"""What git's settings make of a merge, a rebase or a pull."""

from dataclasses import dataclass
from typing import Literal

from opsgate_hug.git.config import GitConfig

PullMode = Literal["ff", "merge", "rebase"]


def fast_forward_flags(config: GitConfig, branch: str | None) -> list[str]:
    """The flag that `git merge` would assume. The plan needs it, to tell whether there will be a merge commit."""
    options = (config.get(f"branch.{branch or ''}.mergeOptions") or "").split()
    if flags := [option for option in options if option in ("--ff", "--no-ff", "--ff-only")]:
        return flags[-1:]
    if config.get("merge.ff") == "only":
        return ["--ff-only"]
    return ["--no-ff"] if config.is_off("merge.ff") else []


def merge_warnings(config: GitConfig, branch: str | None) -> list[str]:
    warnings = []
    for key in (f"branch.{branch or ''}.mergeOptions", "pull.twohead"):
        if value := config.get(key):
            warnings.append(f"{key} is {value}, and git will follow it: the result may differ from the plan.")
    return warnings


def rebase_warnings(config: GitConfig) -> list[str]:
    return config.unfollowed("also move other branches that point at these commits", "rebase.updateRefs")


@dataclass(frozen=True)
class PullMethod:
    mode: PullMode
    flags: list[str]
    """For `git merge`, or in rebase mode for `git rebase`."""
    warnings: list[str]
    needs_no_edits: bool = False
    """As whenever a rebase is asked for, even if pull.ff=only then rules it out."""

    @property
    def autostash_keys(self) -> tuple[str, ...]:
        return "pull.autoStash", "rebase.autoStash" if self.needs_no_edits else "merge.autoStash"


def pull_method(config: GitConfig, branch: str, given: PullMode | None) -> PullMethod:
    """As in git, the caller's choice comes first, then pull.ff=only, then the settings that ask for a rebase."""
    keys = (f"branch.{branch}.rebase", "pull.rebase")
    warnings = []
    if given == "rebase" or (given is None and config.get("pull.ff") != "only" and config.is_on(*keys)):
        way = None if given else config.get(*keys)
        if way in ("interactive", "i"):
            warnings += config.unfollowed("rebase interactively", *keys)
        flags = ["--rebase-merges"] if way in ("merges", "m") else []
        return PullMethod("rebase", flags, warnings + rebase_warnings(config), needs_no_edits=True)
    warnings += merge_warnings(config, branch)
    if given == "ff" or (given is None and config.get("pull.ff") == "only"):
        return PullMethod("ff", ["--ff-only"], warnings, needs_no_edits=given is None and config.is_on(*keys))
    if config.get("pull.ff") is None:
        return PullMethod("merge", fast_forward_flags(config, branch), warnings)
    return PullMethod("merge", ["--ff" if config.is_on("pull.ff") else "--no-ff"], warnings)
