"""repo.lost."""

import re
import shlex
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from opsgate import Offset, Page, Result
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.disk import Disk
from opsgate_hug.git.filenames import Printable
from opsgate_hug.git.keyed_ids import id_key, keyed_id
from opsgate_hug.git.masking import MaskedFile
from opsgate_hug.git.repo import HEADS, Repo
from opsgate_hug.git.search import blob_sizes, read_masked
from opsgate_hug.tool import RepoInput, hug
from opsgate_hug.undo.lost import Departure, LostCommit, LostObjects, find_lost, read_departures

PREVIEWED_BYTES = 2**18
PREVIEW_LENGTH = 120


class LostInput(RepoInput, Offset):
    limit: int = Field(20, ge=1, le=100, description="Most rows to return")


class LostItem(Result):
    kind: Literal["commit", "stash", "file"]
    id: str
    at: datetime | None
    """When a commit was left or made, or a file last stored. None for a file that git has packed since."""
    summary: Printable
    call: Printable
    """The change that brings it back."""

    def text(self) -> str:
        when = f" {self.at:%Y-%m-%dT%H:%MZ}" if self.at else ""
        return f"{self.kind}{when} {self.summary}\n  {self.call}"


@hug.read("repo", "lost")
async def lost(repo: Repo, params: LostInput) -> Page[LostItem]:
    """Commits, branches, stashes and staged files that were dropped, newest first, with the call that restores each.

    Use it after a reset, a rebase or a deletion typed in a terminal. Git does not keep a staged file's name, so its
    first lines are shown. Edits that were never staged are here only if an opsgate change happened to save them.
    """
    await repo.machine.read_ahead(read_departures(repo), repo.refs(HEADS), find_lost(repo))
    found, departures = await find_lost(repo), await read_departures(repo)
    left = {tip.id: departures.get(tip.id, Departure(tip.time)) for tip in found.tips(departures)}
    times = {commit: how.time for commit, how in left.items()}
    loose = {f"{blob[:2]}/{blob[2:]}": blob for blob in found.files}
    stats = await Disk(repo.machine, f"{repo.layout.common_dir}/objects").lstat(loose)
    times |= {blob: stats[path].modified if path in stats else 0 for path, blob in loose.items()}
    page = sorted(times, key=lambda name: (-times[name], name))[params.offset :][: params.limit]
    sizes = await blob_sizes(repo, {name for name in page if name in found.files})
    small = {blob: size for blob, size in sizes.items() if size <= PREVIEWED_BYTES}
    texts, branches = await read_masked(repo, small) if small else {}, await repo.refs(HEADS)
    rows = []
    for name in page:
        at = datetime.fromtimestamp(times[name], UTC) if times[name] else None
        if name in found.files:
            rows.append(await _file_row(repo, name, at, found.files[name], sizes[name], texts.get(name)))
        else:
            rows.append(_commit_row(found, found.commits[name], at, left[name], branches))
    return Page(items=rows, start=params.offset, total=len(times))


def _commit_row(
    found: LostObjects, commit: LostCommit, at: datetime | None, left: Departure, branches: dict[str, str]
) -> LostItem:
    short = commit.id[:SHORT]
    if commit.is_stash:
        return LostItem(kind="stash", id=commit.id, at=at, summary=commit.subject, call=f"stash.apply name={short}")
    summary, name = commit.subject, f"recovered-{short}"
    if older := found.count_from(commit.id) - 1:
        summary += f" (and {older} before it)"
    switch = re.match(r"checkout: moving from (\S+) to ", left.action)
    if switch and not commit.id.startswith(switch[1]) and HEADS + switch[1] not in branches:
        summary, name = f"{summary}; was the branch {switch[1]}", switch[1]
    elif left.action:
        summary += f"; left by {left.action}"
    call = f"branch.create name={shlex.quote(name)} target={short} switch=false"
    return LostItem(kind="commit", id=commit.id, at=at, summary=summary, call=call)


async def _file_row(
    repo: Repo, blob: str, at: datetime | None, path: str | None, size: int, file: MaskedFile | None
) -> LostItem:
    shown = blob if file and not file.has_secrets else keyed_id(await id_key(repo.context), blob)
    summary = f"{path}, {size} bytes" if path else f"{size} bytes"
    if file and "\0" in file.plain:
        summary += ", binary"
    elif file and (lines := list(filter(None, map(str.strip, file.text.split("\n"))))):
        summary += f": {' ⏎ '.join(lines)[:PREVIEW_LENGTH]}"
    call = f"w.get blob={shown[:SHORT]} paths={shlex.quote(path) if path else 'PATH'}"
    return LostItem(kind="file", id=shown[:SHORT], at=at, summary=summary, call=call)
