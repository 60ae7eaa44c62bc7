"""Which remote git's settings choose, and where they send a ref."""

import re
from dataclasses import dataclass

from opsgate import Ambiguous, Denied, Failed, NotFound, suggest
from opsgate_hug.git.config import GitConfig
from opsgate_hug.git.confinement import confine_url
from opsgate_hug.git.filenames import first_few, printable
from opsgate_hug.git.repo import HEADS, TAGS, Repo

REMOTES = "refs/remotes/"
_URL_LINE = re.compile(r"([^\t]+)\t(.*) \((fetch|push)\)(?: \[[^ ]*\])?")  # a partial clone's filter comes last


@dataclass(frozen=True)
class ChosenRemote:
    name: str
    url: str
    """A push may have several, joined by commas."""
    config: GitConfig
    address: str
    """What makes a fetch read from that URL: the remote's name, unless pushes go elsewhere."""

    def key(self, setting: str) -> str:
        return f"remote.{self.name}.{setting}"

    def require_no_mirror(self) -> None:
        if self.config.is_on(self.key("mirror")):
            raise Failed(
                printable(f"Plain git would overwrite every ref of {self.name} ({self.key('mirror')})."),
                "This pushes one branch or tag. Name another `remote`, or ask the user to push.",
            )

    def tracking_ref(self, ref: str) -> str | None:
        """Where a fetch keeps its copy of one of the remote's branches."""
        copies = destinations(self.config.all(self.key("fetch")), ref)
        return next((copy for copy in copies if not copy.startswith((HEADS, TAGS))), None)

    def overwritten_refs(self) -> list[str]:
        """A plan's lines for the fetch refspecs that write outside refs/remotes/, as those of a mirror do."""
        specs = self.config.all(self.key("fetch"))
        risky = [spec for spec in specs if ":" in spec and not spec.partition(":")[2].startswith(REMOTES)]
        return [f"overwrite local refs, by the refspec {spec}" for spec in risky]

    def upstreams(self, branch: str) -> list[str]:
        """The refs of this remote that a branch pulls."""
        if self.config.get(f"branch.{branch}.remote") != self.name:
            return []
        return [qualified(ref, HEADS) for ref in self.config.all(f"branch.{branch}.merge")]


def qualified(name: str, prefix: str) -> str:
    if name.startswith(("heads/", "tags/")):
        return f"refs/{name}"
    return name if name.startswith("refs/") else prefix + name


def destinations(refspecs: list[str], ref: str, *, is_head: bool = False) -> list[str]:
    """Where these refspecs send a branch or tag. As in git, those that name it come before patterns."""
    prefix = TAGS if ref.startswith(TAGS) else HEADS
    found = []
    for refspec in sorted(refspecs, key=lambda refspec: "*" in refspec):
        source, _, target = refspec.lstrip("+^").partition(":")
        if is_head and source in ("HEAD", "@"):
            source = ref
        start, star, end = qualified(source, prefix).partition("*")
        if match := re.fullmatch(f"{re.escape(start)}({'.*' if star else ''}){re.escape(end)}", ref):
            if refspec.startswith("^"):
                return []
            found.append(qualified(target.replace("*", match[1]), prefix) if target else ref)
    return found


async def read_urls(repo: Repo, config: GitConfig) -> dict[str, dict[str, list[str]]]:
    """Each remote's "fetch" and "push" addresses, after `insteadOf`. `git remote get-url` misses the user's remotes."""
    for key, values in config.values.items():
        if key.startswith("remote.") and key.endswith("url") and "\n" in "".join(values):
            raise Denied(printable(f"{key} holds a line break."), "The user can mend it in git's config.")
    urls: dict[str, dict[str, list[str]]] = {}
    for line in await repo.git.lines("remote", "--verbose"):
        if match := _URL_LINE.fullmatch(line):
            urls.setdefault(match[1], {"fetch": [], "push": []})[match[3]].append(match[2])
    # Git takes the name of a remote that has settings but no address for a path.
    return {name: found for name, found in urls.items() if found["fetch"] != [name] or config.all(f"remote.{name}.url")}


async def choose_remote(
    repo: Repo, config: GitConfig, given: str | None, branch: str | None, *, push: bool = False
) -> ChosenRemote:
    """The remote that the caller named, or else the one that plain git would use for this branch."""
    urls = await read_urls(repo, config)
    keys = [f"branch.{branch or ''}.remote"]
    if push:
        keys = [f"branch.{branch or ''}.pushRemote", "remote.pushDefault", *keys]
    name = given or config.get(*keys) or (next(iter(urls)) if len(urls) == 1 else "origin")
    if name not in urls:
        if not given and config.get(*keys):
            raise NotFound(
                printable(f"Plain git would use {name!r} ({config.first_set(*keys)}), which is no remote's name."),
                "Name a `remote`: remote.list shows them. For a local upstream, use branch.merge or branch.rebase.",
            )
        if not given and urls:
            raise Ambiguous(f"There are several remotes: {first_few(urls)}.", "Name one as `remote`.")
        message = f"There is no remote {given}." if given else "There is no remote."
        raise NotFound(message, suggest(given or "", map(printable, urls)))
    if not push and config.all(f"remotes.{name}"):
        raise Failed(
            printable(f"Plain git would take {name} for a group of remotes (remotes.{name})."),
            "The user can rename the group.",
        )
    used = urls[name]["push" if push else "fetch"]
    if not used:
        raise NotFound(printable(f"The remote {name} has no address for that."), "remote.list shows the remotes.")
    for url in used:
        await confine_url(repo.machine, url, repo.root)
    return ChosenRemote(name, ", ".join(used), config, name if used[:1] == urls[name]["fetch"][:1] else used[0])
