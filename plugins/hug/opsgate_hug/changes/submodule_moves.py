"""Working out what it takes to bring one submodule to its recorded commit, and what that would lose."""

import posixpath
from dataclasses import dataclass, field

from opsgate import Failed, together
from opsgate_hug.git.commits import ALL_REFS, SHORT, read_range
from opsgate_hug.git.config import read_config
from opsgate_hug.git.confinement import confine_url, exists, new_folder, record_paths
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import first_few, printable
from opsgate_hug.git.index import read_tree
from opsgate_hug.git.layout import find_layout_without_files
from opsgate_hug.git.process import Git
from opsgate_hug.git.remotes import ChosenRemote, choose_remote
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.git.submodules import Submodule, open_submodule
from opsgate_hug.undo.affected_files import AffectedFiles, find_affected_files


@dataclass
class SubmoduleMove:
    submodule: Submodule
    commit: str
    effects: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    new_url: str | None = None
    """For git's config, if that has none for it yet."""
    inner: Repo | None = None
    """None if it must be cloned."""
    fetch_from: ChosenRemote | None = None

    async def fetch(self) -> None:
        """Get the commit, and check what it would overwrite, which the plan could not know."""
        if not (self.inner and self.fetch_from):
            return
        fetch = ["fetch", "--no-recurse-submodules", "--no-prune", "--", self.fetch_from.name]
        await self.inner.git.apply(*fetch)
        if not await self.inner.find(self.commit):  # it is on no branch
            await self.inner.git.apply(*fetch, self.commit)
        if not self.submodule.is_checked_out:
            return
        affected = await _require_clear_way(self.inner, self.commit)
        if held := await self.inner.protected(affected.paths):
            raise Failed(
                f"What was just fetched would change protected files: {first_few(held)}. Nothing was checked out.",
                "Repeat the call to get a plan that includes them.",
            )


async def plan_move(repo: Repo, submodule: Submodule, commit: str) -> SubmoduleMove:
    move = SubmoduleMove(submodule, commit)
    url = submodule.config.get(submodule.key("url"))
    if not url:
        url = move.new_url = await _declared_url(repo, submodule)
    if submodule.is_checked_out:
        move.inner = await open_submodule(repo, submodule)
    else:
        await _require_empty_folder(repo, submodule.path)
        move.inner = await _open_kept_clone(repo, submodule)
    if move.inner:
        await _plan_checkout(repo, move, move.inner, url)
    else:
        # A clone goes by the user's `insteadOf` settings, and not by this repository's.
        used = await Git(repo.machine, "/", ["--git-dir=/dev/null"]).text("ls-remote", "--get-url", "--", url)
        await confine_url(repo.machine, used, repo.root)
        move.effects.append(f"clone {used} into {submodule.path}, and check out {commit[:SHORT]}")
    return move


async def _plan_checkout(repo: Repo, move: SubmoduleMove, inner: Repo, url: str) -> None:
    path, commit, is_checked_out = move.submodule.path, move.commit, move.submodule.is_checked_out
    await inner.machine.read_ahead(inner.head(), inner.branch(), inner.find(commit), read_config(inner))
    old, branch = await inner.head(), await inner.branch()
    if is_checked_out and old == commit:
        if move.new_url:
            move.effects.append(f"register {path} ({url}), which stays at {commit[:SHORT]}")
        return
    if operation := inner.layout.operation:
        raise Failed(
            printable(f"A {operation} is in progress in {path}."),
            "Set cwd to it, and call branch.continue or branch.abort. Or leave it out of `paths`.",
        )
    start = f"{old[:SHORT]}{f' on {branch}' if branch else ''}" if old else "no commit"
    verb = f"move {path} from {start} to" if is_checked_out else f"check out {path}, last at {start}, again at"
    if await inner.find(commit):
        move.effects.append(f"{verb} {commit[:SHORT]} ({url})")
    else:
        move.fetch_from = await choose_remote(inner, await read_config(inner), None, branch)
        move.effects.append(f"{verb} {commit[:SHORT]}, fetched from {move.fetch_from.url}")
        move.effects += move.fetch_from.overwritten_refs()
    if is_checked_out:
        if not move.fetch_from:
            affected = await _require_clear_way(inner, commit)
            record_paths(inner, affected.paths)
            move.effects += affected.protected_effects()
        if edited := [entry.path for entry in (await read_status(inner)).entries]:
            move.warnings.append(f"Uncommitted changes in {path} are kept: {first_few(edited)}")
    elif not move.fetch_from:
        inner.machine.paths.update(f"{repo.root}/{path}/{file}" for file in await read_tree(inner, commit))
    if old and not branch:
        stranded = await read_range(inner, "--ignore-missing", old, "--not", commit, *ALL_REFS)
        if stranded.count:
            move.effects += stranded.effects(f"leave on no branch of {path}:", mark_pushed=False)
            move.warnings.append(
                f"Only the HEAD of {path} holds {stranded.count} of its commits. To keep them, set cwd to it and "
                f"call branch.create with target={old[:SHORT]} switch=false."
            )


async def _require_clear_way(inner: Repo, commit: str) -> AffectedFiles:
    """Git would refuse too, but only part-way through several submodules, and never for an ignored file."""
    writes = await changed_paths(inner, await inner.head(), commit)
    affected = await find_affected_files(inner, writes, [commit])
    edited = {entry.path for entry in (await read_status(inner)).entries if not entry.is_submodule}
    if in_the_way := sorted({*edited.intersection(affected.paths), *affected.untracked, *affected.ignored}):
        raise Failed(
            printable(f"In {inner.root}, {commit[:SHORT]} would overwrite uncommitted work: {first_few(in_the_way)}."),
            "Set cwd to it, and commit those files, park them with stash.push, or drop them with w.wipe or w.purge.",
        )
    return affected


async def _require_empty_folder(repo: Repo, path: str) -> None:
    folder = f"{repo.root}/{path}"
    hint = "The user must move that away first. Or leave it out of `paths`."
    try:
        real = await new_folder(repo.machine, folder)
    except Failed as error:
        raise Failed(printable(f"{path} holds files, but is no checkout of its submodule."), hint) from error
    if real != folder:
        raise Failed(printable(f"A symlink stands in the way of the submodule {path}."), hint)


async def _open_kept_clone(repo: Repo, submodule: Submodule) -> Repo | None:
    """When a submodule's files are removed, its clone stays in the git dir, and git uses that again."""
    place = submodule.config.get(submodule.key("gitdir")) or f"{repo.layout.git_dir}/modules/{submodule.name}"
    git_dir = await repo.machine.confine(posixpath.join(repo.root, place))
    if not await exists(repo.machine, f"{git_dir}/HEAD"):
        return None
    layout = await find_layout_without_files(repo.machine, git_dir)
    await together(map(repo.machine.confine, {layout.common_dir, *layout.linked_paths}))
    return Repo(repo.machine, git_dir, layout)


async def _declared_url(repo: Repo, submodule: Submodule) -> str:
    """The URL in .gitmodules. A relative one starts at this repository's remote, or without one at its folder."""
    url, config = submodule.setting("url") or "", submodule.config
    if not url.startswith(("./", "../")):
        return url
    remotes = [key for key in config.values if key.startswith("remote.") and key.endswith(".url")]
    remote = config.get(f"branch.{await repo.branch() or ''}.remote") or "origin"
    base = (config.get(f"remote.{remote}.url", *(remotes if len(remotes) == 1 else ())) or repo.root).rstrip("/")
    return _join_url(base, url)


def _join_url(base: str, relative: str) -> str:
    """As git joins them: `../x` replaces the base's last part, which in `host:repo` is all after the colon."""
    separator = "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            separator = ":" if "/" not in base and ":" in base else "/"
            base = base.rpartition(separator)[0] if separator in base else "."
    return f"{base}{separator}{relative.removesuffix('/')}"
