"""Differences: a summary of the files, then the patch."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from opsgate import Completed, Result, TextPage, together
from opsgate_hug.git.file_filters import file_filter
from opsgate_hug.git.filenames import Printable, decode, encode, first_few
from opsgate_hug.git.hunks import with_ids
from opsgate_hug.git.keyed_ids import id_key
from opsgate_hug.git.masking import WHOLE_FILES, mask_patch
from opsgate_hug.git.repo import Repo, require_normal_paths

CHANGES = {
    "A": "added",
    "M": "modified",
    "D": "deleted",
    "R": "renamed",
    "C": "copied",
    "T": "retyped",
    "U": "conflict",
}

PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short")
PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")

UNSTAGED = ("--ours",)  # which gives a conflict an ordinary diff
STAGED = ("--cached",)

PATCH_BYTES = 8 * 2**20
FILES_BYTES = 32 * 2**20
JSON_FILES = 40


class ChangedFile(Result):
    path: Printable
    change: str
    old_path: Printable | None = None
    added: int | None
    """None for a binary file."""
    deleted: int | None

    def text(self) -> str:
        counts = "binary" if self.added is None else f"+{self.added} -{self.deleted}"
        path = f"{self.old_path} -> {self.path}" if self.old_path else self.path
        return f"{self.change} {path} {counts}"


class Diff(TextPage):
    json_only: ClassVar[tuple[str, ...]] = ("files_changed", "added", "deleted", "files")

    files_changed: int
    added: int
    deleted: int
    files: list[ChangedFile]
    """The first few. `content` lists them all."""


def parse_changes(fields: Iterable[str]) -> dict[tuple[str, ...], ChangedFile]:
    """Parse `git diff --raw --numstat -z`. Each key is a file's name, or the old and new names of a rename or copy.

    A file whose time changed but whose content did not has no line counts, and is left out.
    """
    letters = {}
    changes: dict[tuple[str, ...], ChangedFile] = {}
    remaining = iter(fields)
    for record in remaining:
        if record.startswith(":"):
            letter = record.rpartition(" ")[2][0]
            if letter in "RC":
                next(remaining)  # the old name of a rename or copy
            letters[next(remaining)] = letter
            continue
        added, deleted, path = record.split("\t", 2)
        names = (path,) if path else (next(remaining), next(remaining))
        changes[names] = ChangedFile(
            path=names[-1],
            change=CHANGES.get(letters.get(names[-1], ""), "modified"),
            old_path=None if path else names[0],
            added=None if added == "-" else int(added),
            deleted=None if added == "-" else int(deleted),
        )
    return changes


async def read_changes(
    repo: Repo, sides: Sequence[str], pathspecs: Sequence[str] = ()
) -> dict[tuple[str, ...], ChangedFile]:
    flags = ["--find-renames", "--raw", "--numstat", "-z"]
    changes = parse_changes(await repo.git.fields("diff", *PLAIN, *flags, *sides, "--", *pathspecs))
    require_normal_paths(name for names in changes for name in names)
    return changes


async def changed_paths(repo: Repo, old: str | None, new: str | None) -> dict[str, str]:
    """Git's letter for each file that differs between two commits. None stands for no files at all."""
    sides = (old or repo.empty_tree, new or repo.empty_tree)
    fields = await repo.git.fields("diff-tree", "-r", "-z", "--name-status", "--no-renames", *sides, "--")
    return dict(zip(fields[1::2], fields[0::2], strict=True))


async def paths_in(repo: Repo, *revisions: str) -> set[str]:
    """Every file that any of these commits touches."""
    return set(await repo.git.fields("log", "-z", "--format=", "--name-only", "--no-renames", *revisions, "--")) - {""}


async def read_diff(
    repo: Repo, sections: Mapping[str, Sequence[str]], file: str | None, *, patch: bool, lead: str = ""
) -> Diff:
    """`sections` gives a title to each pair of sides for `git diff`."""
    commits = [side for sides in sections.values() for side in sides if not side.startswith("-")] or ["HEAD"]
    chosen = await file_filter(repo, file, commits)
    paths = chosen.pathspecs
    if patch and paths and not chosen.is_pattern:
        await repo.refuse_protected([chosen.path])
    # A patch that turns out to hold a protected file is dropped unseen, and read again without that.
    await repo.machine.read_ahead(
        *(read_changes(repo, sides, paths) for sides in sections.values()),
        *(_read_patches(repo, sides, paths) for sides in sections.values() if patch),
    )
    files: list[ChangedFile] = []
    summaries, patches = [], []
    for title, sides in sections.items():
        if not (changes := await read_changes(repo, sides, paths)):
            continue
        files += changes.values()
        summaries += [f"{title}: {_totals(changes.values())}", *(change.text() for change in changes.values())]
        if patch and (text := await _patch(repo, sides, paths, changes)):
            patches.append(f"\n{title}:\n{text}" if len(sections) > 1 else f"\n{text}")
    if not files:
        await chosen.require_match(repo, commits)
    return Diff(
        content=lead + "\n".join(summaries or ["No differences."]) + "\n" + "".join(patches),
        files_changed=len({change.path for change in files}),
        added=sum(change.added or 0 for change in files),
        deleted=sum(change.deleted or 0 for change in files),
        files=files[:JSON_FILES],
    )


def _totals(changes: Iterable[ChangedFile]) -> str:
    counts = [(change.added or 0, change.deleted or 0) for change in changes]
    added, deleted = map(sum, zip(*counts, strict=True))
    noun = "file" if len(counts) == 1 else "files"
    return f"{len(counts)} {noun}, +{added} -{deleted}"


async def _patch(repo: Repo, sides: Sequence[str], paths: Sequence[str], files: Iterable[tuple[str, ...]]) -> str:
    hidden = [name for names in files if await repo.protected(names) for name in names]
    if hidden:
        repo.context.note(f"Protected, so not shown: {first_few(hidden)}.")
    patch, whole = await _read_patches(repo, sides, [*paths, *(f":(exclude,literal){name}" for name in hidden)])
    if not (patch.cut or whole.cut):
        text = decode(patch.stdout)
        if sides in (UNSTAGED, STAGED):
            text = await asyncio.to_thread(with_ids, text, await id_key(repo.context))
        return await mask_patch(repo.context, encode(text).decode(errors="replace"), whole.text)
    if patch.cut:
        reason = f"The patch is over {PATCH_BYTES // 2**20} MiB and was left out."
    else:
        reason = f"The patch was left out: its files, which are masked whole, are over {FILES_BYTES // 2**20} MiB."
    repo.context.note(f"{reason} Ask for one `file` at a time.")
    return ""


async def _read_patches(repo: Repo, sides: Sequence[str], scope: Sequence[str]) -> list[Completed]:
    """The patch, and the same with its files whole."""
    flags = [*PLAIN, *PREFIXES, "--find-renames"]
    return await together(
        [
            repo.git.run("diff", *flags, *sides, "--", *scope, max_bytes=PATCH_BYTES),
            repo.git.run("diff", *flags, WHOLE_FILES, *sides, "--", *scope, max_bytes=FILES_BYTES),
        ]
    )
