"""The upstream that git's settings give to a new branch."""

from dataclasses import dataclass

from opsgate_hug.git.config import GitConfig
from opsgate_hug.git.repo import HEADS, Repo


@dataclass(frozen=True)
class StartPoint:
    argument: str
    """What to give to git: a ref if the new branch gets an upstream, and else the commit, which gives it none."""
    effects: list[str]


async def start_point(repo: Repo, config: GitConfig, name: str, target: str | None, commit: str) -> StartPoint:
    """How to create the branch `name` at `commit`, which the caller wrote as `target`."""
    way = config.get("branch.autoSetupMerge")
    if config.is_off("branch.autoSetupMerge") or not (target or way in ("always", "inherit")):
        return StartPoint(commit, [])
    ref = await _full_name(repo, target or "HEAD")
    is_remote = ref.startswith("refs/remotes/")
    if way == "inherit":
        upstream = await _full_name(repo, f"{ref.removeprefix(HEADS)}@{{upstream}}") if ref.startswith(HEADS) else ""
    elif way == "simple":
        upstream = ref if is_remote and ref.split("/", 3)[3:] == [name] else ""
    else:
        upstream = ref if is_remote or (way == "always" and ref.startswith(HEADS)) else ""
    if not upstream:
        return StartPoint(commit, [])
    return StartPoint(ref, [f"make {upstream.split('/', 2)[2]} its upstream"])


async def _full_name(repo: Repo, revision: str) -> str:
    return await repo.git.text("rev-parse", "--verify", "--quiet", "--symbolic-full-name", revision, ok=(0, 1, 128))
