"""A repository's state, described exactly. These models are stored in undo records, so their fields are a promise."""

from collections.abc import Awaitable, Collection, Iterable, Mapping
from typing import Annotated, Any
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationInfo

from opsgate import together
from opsgate_hug.git.confinement import secret_files
from opsgate_hug.git.disk import Disk, Stat
from opsgate_hug.git.filenames import decode
from opsgate_hug.git.index import Blob, read_flags, unseen_files
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.stashes import STASH, read_stashes
from opsgate_hug.git.status import GitStatus, read_intent_to_add, read_status
from opsgate_hug.undo.file_contents import File, hash_files
from opsgate_hug.undo.operation_refs import read_operation_refs

MAX_FILE_BYTES = 50 * 2**20
MAX_BYTES = 500 * 2**20
MAX_FILES = 20_000

OPERATION_FILES = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "AUTO_MERGE"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge", "rebase-apply", "sequencer"),
)
_LIST_FILES = 'for name do [ ! -e "$name" ] || find "$name" -type f -print0; done'


def _unquote_name(name: str, info: ValidationInfo) -> str:
    return name if info.mode == "python" else unquote(name, errors="surrogateescape")


def _quote_name(name: str) -> str:
    return quote(name, errors="surrogateescape")


Name = Annotated[str, PlainValidator(_unquote_name), PlainSerializer(_quote_name, when_used="json")]
"""A file's or ref's name. It is stored percent-encoded, since JSON cannot hold bytes that are not UTF-8."""


class WorkState(BaseModel):
    """HEAD, the index and the files. A tracked file that is not mentioned equals the index, and that equals HEAD."""

    model_config = ConfigDict(defer_build=True)

    branch: Name | None
    commit: str | None
    staged: dict[Name, list[Blob]]
    intended: dict[Name, str]
    """The mode of each entry that `git add -N` made."""
    flags: dict[Name, str]
    files: dict[Name, File | None]
    """None where there is no file."""
    unsaved: dict[Name, str]
    """Files that are too large, unreadable or protected, each with its size and time."""
    operation: dict[Name, File]
    """The files in the git dir that make up a merge, rebase, pick or revert in progress. Also its refs, as files."""
    edited: set[str] = Field(default_factory=set, exclude=True)
    """The files with unstaged changes, other than conflicts. It is not stored."""


class RepoState(BaseModel):
    model_config = ConfigDict(defer_build=True)

    refs: dict[Name, str | None]
    work: WorkState | None
    stashes: dict[str, Name] = Field(default_factory=dict)
    """Each stash's commit and subject, if the change may add or drop one."""


class Scope(BaseModel):
    """What a change's plan may touch."""

    model_config = ConfigDict(defer_build=True)

    writes: list[Name] = Field(default_factory=list)
    """The files that it may write or delete."""
    stages: list[Name] = Field(default_factory=list)
    """Other files, which it may change in the index or in HEAD."""
    refs: list[Name] = Field(default_factory=list)
    """With "HEAD" if that may move. A name that ends in a slash stands for all below it."""
    fetches: bool = False
    """Whether it also takes in tags and commits that the plan could not know."""
    is_undo: bool = False
    carries: list[Name] = Field(default_factory=list)
    """The files among `writes` whose uncommitted edits it puts aside, or back."""
    drops_stashes: list[str] = Field(default_factory=list)
    """Their commits, which the snapshot must keep."""

    @property
    def single_refs(self) -> list[str]:
        return [name for name in self.refs if name not in ("HEAD", STASH) and not name.endswith("/")]

    def may_move(self, ref: str) -> bool:
        return any(ref.startswith(name) if name.endswith("/") else ref == name for name in self.refs)


async def capture_state(
    repo: Repo, refs: Collection[str], paths: Collection[str] | None, scope: Scope, *, store: bool = False
) -> RepoState:
    """The state of these refs. Unless `paths` is None, also of HEAD, the index, those paths and every changed file.

    With `store`, the files' contents are written to git's objects. Without it they are only hashed.
    """
    if paths is None:
        targets, stashes = await together([_targets(repo, refs), _stashes(repo, scope)])
        return RepoState(refs=targets, work=None, stashes=stashes)
    await repo.machine.read_ahead(read_status(repo), read_flags(repo))
    branch = (await read_status(repo)).branch
    current = filter(None, [branch and HEADS + branch, repo.layout.rebased_ref])
    reads: list[Awaitable[Any]] = [
        _targets(repo, {*refs, *current}),
        _capture_work(repo, paths, scope, store),
        _stashes(repo, scope),
    ]
    targets, work, stashes = await together(reads)
    return RepoState(refs=targets, work=work, stashes=stashes)


async def _stashes(repo: Repo, scope: Scope) -> dict[str, str]:
    return {entry.commit: entry.subject for entry in await read_stashes(repo)} if STASH in scope.refs else {}


async def _targets(repo: Repo, refs: Collection[str]) -> dict[str, str | None]:
    found = await repo.refs(*sorted(refs)) if refs else {}
    return {name: found.get(name) for name in sorted(refs)}


async def _capture_work(repo: Repo, paths: Collection[str], scope: Scope, store: bool) -> WorkState:
    status, flags = await read_status(repo), await read_flags(repo)
    others = [entry.path for entry in status.entries] + [path for path in status.untracked if not path.endswith("/")]
    wanted = list(dict.fromkeys([*scope.writes, *sorted(paths), *others, *unseen_files(repo, flags)]))
    hidden: Collection[str] = ()
    if store:
        # A `path` rule keeps a bystander out of a snapshot. An undo, whose rules are others, saves no bystander.
        bystanders = [path for path in wanted if f"{repo.root}/{path}" not in repo.machine.paths]
        hidden = bystanders if scope.is_undo else await repo.protected(bystanders)
    files, unsaved = await describe_files(repo, wanted, unedited(status, flags), store=store, hidden=hidden)
    return WorkState(
        branch=status.branch,
        commit=status.commit,
        staged={entry.path: entry.index for entry in status.staged},
        intended=await read_intent_to_add(repo, status.entries),
        flags={path: flags[path] for path in wanted if flags.get(path, "H") not in "HM"},
        files=files,
        unsaved=unsaved,
        operation=await _operation_files(repo, store) if repo.layout.operation else {},
        edited={entry.path for entry in status.entries if entry.unstaged != "." and not entry.conflicted},
    )


def unedited(status: GitStatus, flags: Mapping[str, str]) -> set[str]:
    """The tracked files that the index could bring back."""
    edited = {entry.path for entry in status.entries if entry.unstaged != "."}
    return {path for path, flag in flags.items() if flag == "H"} - edited


async def describe_files(
    repo: Repo, paths: Collection[str], in_index: Collection[str], *, store: bool = False, hidden: Collection[str] = ()
) -> tuple[dict[str, File | None], dict[str, str]]:
    """Hash the files, in the order given, until the size limits are reached. Secret and `hidden` ones are skipped.

    Returns each hashed file, with None for a missing one. Also returns the size and time of each file that was not
    hashed, unless it is in `in_index`, the files that the index can restore.
    """
    found = await repo.disk.lstat(paths)
    present = {path: found[path] for path in paths if path in found and not found[path].is_folder}
    protected = {*await secret_files(repo, present), *hidden}
    kept = within_limits((path, seen) for path, seen in present.items() if path not in protected)
    ids = await hash_files(repo, repo.root, kept, store=store)
    files: dict[str, File | None] = {path: None for path in paths if path not in present}
    files |= {path: File(present[path].mode, blob) for path, blob in ids.items()}
    left = (path for path in present if path not in ids and path not in in_index)
    return files, {path: f"{present[path].size} {present[path].modified}" for path in left}


def within_limits(files: Iterable[tuple[str, Stat]]) -> list[str]:
    kept: list[str] = []
    room = MAX_BYTES
    for path, seen in files:
        if seen.can_be_saved and seen.size <= min(room, MAX_FILE_BYTES) and len(kept) < MAX_FILES:
            kept.append(path)
            room -= seen.size
    return kept


async def _operation_files(repo: Repo, store: bool) -> dict[str, File]:
    folder = repo.layout.git_dir
    listed = await repo.machine.shell(_LIST_FILES, *OPERATION_FILES, cwd=folder, repeatable=True)
    paths = decode(listed.stdout).split("\0")[:-1]
    found = await Disk(repo.machine, folder).lstat(paths)
    ids = await hash_files(repo, folder, paths, store=store)
    files = {path: File(found[path].mode, blob) for path, blob in ids.items()}
    return files | await read_operation_refs(repo, store=store)
