"""Finding and making repositories: repo.list, init and clone."""

import asyncio
import posixpath
import re

from pydantic import Field

from opsgate import (
    HostInput,
    HostResult,
    InvalidInput,
    Machine,
    OpsError,
    Page,
    Paged,
    Plan,
    Problem,
    Word,
    flags,
    together,
)
from opsgate_hug.git.commits import Head, read_head
from opsgate_hug.git.confinement import confine_folder, confine_url, new_folder
from opsgate_hug.git.filenames import Printable, decode, printable
from opsgate_hug.git.process import Git
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status
from opsgate_hug.tool import FolderInput, Path, hug

AT_ONCE = 8
_SKIPPED = ("(", "-name", ".?*", "-o", "-name", "node_modules", ")", "-prune")


class ListReposInput(HostInput, Paged):
    cwd: Path | None = Field(None, description="The repository's folder")
    depth: int = Field(4, ge=1, le=12)


class RepoRow(HostResult):
    path: Printable
    branch: Printable | None
    dirty: bool
    unpushed: int
    """Commits on any local branch that no remote has."""
    behind: int | None
    operation: str | None


@hug.read("repo", "list", scope=lambda params: "each" if params.host else "one")
async def list_repos(machine: Machine, params: ListReposInput) -> Page[RepoRow]:
    """Every repository under the roots, or only under `cwd`: its branch, whether it is dirty, and its unpushed commits.

    Those with unsaved work come first. It looks `depth` folders down, and not into hidden ones or node_modules.
    """
    folders_to_search = [await machine.confine(params.cwd)] if params.cwd else (await machine.roots()).roots
    depths = ["-mindepth", "1", "-maxdepth", str(params.depth + 1)]
    tests = [*depths, "-name", ".git", "-print0", "-prune", "-o", *_SKIPPED]
    done = await machine.run(["find", *folders_to_search, *tests], ok=None) if folders_to_search else None
    if done and done.exit_code:
        first_error = done.error_text.partition("\n")[0]
        machine.context.note(f"Not all was searched on {machine.name}: {first_error}")
    folders = sorted(set(map(posixpath.dirname, decode(done.stdout).split("\0")[:-1]))) if done else []
    limit = asyncio.Semaphore(AT_ONCE)

    async def describe(folder: str) -> RepoRow | Problem:
        async with limit:
            try:
                return await _row(await Repo.open(machine, folder))
            except OpsError as error:
                return Problem(host=machine.name, kind=error.kind, message=printable(f"{folder}: {error.message}"))

    found = await together([describe(folder) for folder in folders if await machine.may_read(folder)])
    rows = sorted((row for row in found if isinstance(row, RepoRow)), key=lambda row: not (row.dirty or row.unpushed))
    return Page(items=rows, errors=[problem for problem in found if isinstance(problem, Problem)])


async def _row(repo: Repo) -> RepoRow:
    status = await read_status(repo)
    tips = ["--branches", status.commit] if status.commit else ["--branches"]
    return RepoRow(
        path=repo.root,
        branch=status.branch,
        dirty=bool(status.entries or status.untracked),
        unpushed=int(await repo.git.text("rev-list", "--count", *tips, "--not", "--remotes", "--")),
        behind=status.behind,
        operation=repo.layout.operation,
    )


class InitInput(FolderInput):
    cwd: Path = Field(description="The repository's folder")
    branch: Word | None = None


@hug.change("repo", "init")
async def init(machine: Machine, params: InitInput) -> Plan:
    """Make the folder `cwd` a repository, creating it if need be (git init)."""
    folder = await confine_folder(machine, params.cwd)
    is_repository = '[ -e "$1/.git" ] || [ -L "$1/.git" ] || { [ -f "$1/HEAD" ] && [ -d "$1/objects" ]; }'
    if (await machine.shell(is_repository, folder, ok=(0, 1))).exit_code == 0:
        return Plan()
    git = Git(machine, "/")
    if params.branch and not await git.succeeds("check-ref-format", f"refs/heads/{params.branch}"):
        raise InvalidInput(f"{params.branch!r} cannot name a branch.", "Leave out spaces, '..' and ~^:?*[\\.")

    async def apply() -> Head:
        await git.apply("init", "--quiet", *flags(initial_branch=params.branch), folder)
        return await read_head(await Repo.open(machine, folder))

    return Plan([f"create a repository in {folder}"], apply, locks=[f"repo:{folder}/.git"])


class CloneInput(FolderInput):
    url: Word
    path: Path | None = Field(None, description="Default: the repository's name, under cwd")
    branch: Word | None = None
    depth: int | None = Field(None, ge=1, le=2**31 - 1)


@hug.change("repo", "clone", destroys=True)
async def clone(machine: Machine, params: CloneInput) -> Plan:
    """Clone `url` into a new folder (git clone). Submodules are not fetched."""
    if re.match(r"[\w+.-]+::", params.url):
        raise InvalidInput(
            "That address would run a remote helper program.", "Give an https, ssh or git URL, or a path."
        )
    start = await machine.confine(params.cwd)
    url = await confine_url(machine, params.url, start)
    name = re.split("[/:]", re.sub(r"/*(\.git)?/*$", "", url))[-1]
    folder = await new_folder(machine, params.path or f"./{name}", start)
    options = flags(branch=params.branch, depth=params.depth)

    async def apply() -> Head:
        # A plain local clone copies the other repository's files, and ignores --depth.
        await Git(machine, "/").apply("clone", "--progress", "--no-local", *options, "--", url, folder)
        return await read_head(await Repo.open(machine, folder))

    return Plan([f"clone {url} into {folder}"], apply, locks=[f"repo:{folder}/.git"])
