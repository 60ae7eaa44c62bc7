"""Moving a ref back. Commits made on it since the change are copied onto the old tip, where they fit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opsgate_hug.git.commits import ALL_REFS, SHORT, read_range
from opsgate_hug.git.filenames import encode
from opsgate_hug.git.index import Blob
from opsgate_hug.git.repo import HEADS, TAGS, Repo
from opsgate_hug.undo.file_contents import write_tree
from opsgate_hug.undo.versions import Merger, Overlap, Version, differing, displaced

REASON = "opsgate: undo"
COPIED_COMMITS = 100

_SIGNATURE = re.compile(rb"^gpgsig.*\n(?: .*\n)*", re.MULTILINE)
_TREE_AND_PARENT = re.compile(rb"\Atree .*\n(?:parent .*\n)?")


@dataclass(frozen=True)
class CommitCopy:
    """A later commit, with the files that it has once the change is taken out from under it."""

    original: bytes
    tree: Mapping[str, Version]

    @property
    def is_signed(self) -> bool:
        return bool(_SIGNATURE.search(self.original.partition(b"\n\n")[0] + b"\n"))

    async def write(self, repo: Repo, parent: str | None) -> str:
        """Its author, committer, dates and message stay. A signature would no longer hold."""
        tree = await write_tree(repo, {path: blob for path, blob in self.tree.items() if isinstance(blob, Blob)})
        headers, _, message = self.original.partition(b"\n\n")
        start = f"tree {tree}\nparent {parent}\n" if parent else f"tree {tree}\n"
        headers = _TREE_AND_PARENT.sub(start.encode(), _SIGNATURE.sub(b"", headers + b"\n"))
        return await repo.git.text("hash-object", "-w", "-t", "commit", "--stdin", stdin=headers + b"\n" + message)


@dataclass
class RefMove:
    name: str
    """A full ref name, or HEAD when it is detached."""
    now: str | None
    target: str | None
    copies: list[CommitCopy] = field(default_factory=list)
    """They go on top of `target`."""
    details: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)

    @property
    def deletes(self) -> bool:
        return not (self.target or self.copies)

    @property
    def kind(self) -> str:
        return "tag" if self.name.startswith(TAGS) else "branch"

    @property
    def label(self) -> str:
        return self.name if self.name == "HEAD" else f"{self.kind} {self.name.split('/', 2)[2]}"

    @property
    def effects(self) -> list[str]:
        if self.target:
            return [f"put {self.label} back at {self.target[:SHORT]}", *self.details]
        return [f"{'delete' if self.deletes else 'start again'} {self.label}", *self.details]


async def plan_ref_move(
    repo: Repo, merger: Merger, name: str, before: str | None, after: str | None, now: str | None, *, copy: bool
) -> RefMove | None:
    """The move that takes a ref from `now` to where it would be had it never gone from `before` to `after`.

    Without `copy` it goes to `before`, whatever has come since. None if it need not move.
    """
    if now == before:
        return None
    move = RefMove(name, now, before)
    if before and after and move.kind == "branch":
        if copy and now and now != after and await _has_come_back(repo, before, after, now):
            return None
        own = await read_range(repo, "--ignore-missing", after, f"^{before}")
        move.details += own.effects(f"take off {name.removeprefix(HEADS)}:")
    if now == after:
        return move
    if now is None:
        move.losses.append(f"bring back {move.label}, which has been deleted or renamed since")
        return move
    later = await read_range(repo, "--ignore-missing", now, *(f"^{tip}" for tip in (before, after) if tip))
    if copy and after and (copies := await _copy_commits(repo, merger, before, after, now)):
        move.copies = copies
        move.details += later.effects("keep later commit")
        if pushed := later.count - len(later.unpushed):
            move.losses.append(f"give new ids to {pushed} later commits that have been pushed")
        if signed := sum(commit.is_signed for commit in copies):
            move.losses.append(f"lose the signatures of {signed} later commits")
    else:
        move.losses += later.effects("lose later commit") or [f"lose the later move of {move.label} to {now[:SHORT]}"]
    return move


async def stranded_commits(repo: Repo, now: str, *known: str | None) -> list[str]:
    """A plan's lines for the later commits that only a detached HEAD holds."""
    older = (f"^{commit}" for commit in known if commit)
    return (await read_range(repo, "--ignore-missing", now, *older, "--not", *ALL_REFS)).effects("lose later commit")


async def descends(repo: Repo, newer: str | None, older: str | None) -> bool:
    """False too if `git gc` has removed the older one."""
    if not (newer and older) or newer == older:
        return newer == older
    return (await repo.git.run("merge-base", "--is-ancestor", older, newer, ok=(0, 1, 128))).exit_code == 0


async def move_refs(repo: Repo, moves: Sequence[RefMove]) -> None:
    """In one transaction, which fails if any ref has moved since the plan."""
    nothing = "0" * len(repo.empty_tree)
    steps = ""
    for move in moves:
        tip = move.target
        for commit in move.copies:
            tip = await commit.write(repo, tip)
        steps += f"update {move.name} {tip or nothing} {move.now or nothing}\n"
    if steps:
        await repo.git.apply("update-ref", "-m", REASON, "--stdin", stdin=encode(steps))


async def _has_come_back(repo: Repo, before: str, after: str, now: str) -> bool:
    """Whether the change only dropped commits, and later work has brought them in again."""
    return await descends(repo, before, after) and await descends(repo, now, before)


async def _copy_commits(repo: Repo, merger: Merger, before: str | None, after: str, now: str) -> list[CommitCopy]:
    """None at all unless they stand in one line on `after`, and each keeps clear of the lines that it changed."""
    flags = ["--ignore-missing", "--parents", "--reverse", f"--max-count={COPIED_COMMITS}"]
    rows = [line.split() for line in await repo.git.lines("rev-list", *flags, now, f"^{after}", "--")]
    commits = [row[0] for row in rows]
    if not rows or [row[1:] for row in rows] != [[parent] for parent in (after, *commits[:-1])]:
        return []
    theirs, base = await merger.tree(before), await merger.tree(after)
    changed, copies = differing(theirs, base), []
    for commit in commits:
        tree = dict(await merger.tree(commit))
        try:
            for path in changed:
                tree[path] = await merger.merge(path, base.get(path), tree.get(path), theirs.get(path))
        except Overlap:
            return []
        if displaced([path for path in changed if tree[path]], filter(tree.get, tree)):
            return []
        copies.append(CommitCopy((await repo.git.run("cat-file", "commit", commit)).stdout, tree))
    return copies
