"""Folding a new commit into an older one.

The commits in between are written again without a checkout. So uncommitted work is never put aside, merges stay
merges, and an overlap leaves everything as it was.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from opsgate import Failed, InvalidInput, together
from opsgate_hug.git.commits import (
    SHORT,
    Head,
    is_root_commit,
    pushed_warnings,
    read_head,
)
from opsgate_hug.git.config import read_config
from opsgate_hug.git.filenames import encode, folders_of, literal, printable
from opsgate_hug.git.index import Blob
from opsgate_hug.git.process import ENVIRONMENT, failure
from opsgate_hug.git.repo import Repo
from opsgate_hug.targets import as_count
from opsgate_hug.undo.versions import Merger, Overlap

MOST_COMMITS = 1000
MOST_PATHSPECS = 1000

# Each line of input is a commit, the commit whose message it takes, its parents, and its changed index entries.
_REWRITE = r"""
set -e
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
encoding=$1 sign=$2
show() { git -c log.showSignature=false log -1 --encoding="$encoding" --date=raw --pretty="format:$2" "$1" --; }
on_index() {
  GIT_INDEX_FILE=$scratch/index git -c core.fsmonitor= -c core.hooksPath=/dev/null -c core.splitIndex=false \
    -c core.sparseCheckout=false "$@"
}
while IFS='|' read -r old worded parents entries; do
  tree="$old^{tree}"
  if [ -n "$entries" ]; then
    on_index read-tree "$old"
    printf '%s' "$entries" | tr ';' '\n' | on_index update-index --index-info
    tree=$(on_index write-tree --missing-ok)
  fi
  set --
  for parent in $parents; do
    [ ! -f "$scratch/$parent" ] || read -r parent <"$scratch/$parent"
    set -- "$@" -p "$parent"
  done
  show "$old" '%an%n%ae%n%ad%n' >"$scratch/author"
  { IFS= read -r name; IFS= read -r email; read -r date; } <"$scratch/author"
  show "$worded" %B >"$scratch/message"
  GIT_AUTHOR_NAME=$name GIT_AUTHOR_EMAIL=$email GIT_AUTHOR_DATE="@$date" \
    git commit-tree $sign "$@" "$tree" <"$scratch/message" >"$scratch/$old"
  cat "$scratch/$old"
done
"""

Versions = dict[str, Blob | None]


class Rewritten(Head):
    rewritten: str
    """The older commit's new id."""

    def text(self) -> str:
        return f"{super().text()}; the changed commit is {self.rewritten[:SHORT]}"


@dataclass(frozen=True)
class Fold:
    target: str
    head: str
    subject: str
    parents: dict[str, list[str]]
    """Those of the target and of each commit that descends from it, oldest first."""
    warnings: list[str]

    @property
    def label(self) -> str:
        return f"{self.target[:SHORT]} {self.subject}"

    @property
    def effects(self) -> list[str]:
        return [f"give new ids to the commits after it ({len(self.parents) - 1})"] if len(self.parents) > 1 else []

    async def apply(self, repo: Repo, *, takes_message: bool, takes_files: bool = True) -> Rewritten:
        """A new commit is on top of `head`, and on that any that its hooks made. If this fails, HEAD is at `head`."""
        made = await repo.git.lines("rev-list", "--first-parent", "HEAD", f"^{self.head}", "--")
        if not made:
            raise Failed("A hook took the new commit back, so there is nothing to fold.", "repo.status shows the rest.")
        newest = made[0]
        if len(made) > 1:
            fate = "are folded in too" if takes_files else "are staged"
            repo.context.note(f"A hook made more commits. They are not kept, and any changes of theirs {fate}.")
        try:
            changes = await self._changes(repo, newest) if takes_files else {}
            new = await self._write(repo, changes, made[-1] if takes_message else self.target)
        except BaseException:
            await repo.git.apply("update-ref", "-m", "opsgate: not folded", "HEAD", self.head, newest)
            raise
        await repo.git.apply("update-ref", "-m", f"opsgate: fold into {self.target[:SHORT]}", "HEAD", new[-1], newest)
        return Rewritten(**dict(await read_head(repo)), rewritten=new[0])

    async def _changes(self, repo: Repo, newest: str) -> dict[str, Versions]:
        """For each commit, the files that it holds differently once it has what `newest` changed."""
        fix = (await _compare(repo, self.head, [newest], []))[newest]
        if not fix:
            return {}
        older = await _compare(repo, self.head, list(self.parents), list(fix) if len(fix) <= MOST_PATHSPECS else [])
        await self._require_folders(repo, [path for path, (old, _) in fix.items() if old is None], older)
        merger = Merger(repo)
        merged: dict[tuple[str, Blob | None], Blob | None] = {}
        changes: dict[str, Versions] = {commit: {} for commit in self.parents}
        for commit in reversed(self.parents):
            for path, (base, fixed) in fix.items():
                own = older[commit][path][1] if path in older[commit] else base
                if (path, own) not in merged:
                    try:
                        version = await merger.merge(path, base, own, fixed)
                        # A fix that takes a later commit's change back merges well, and would empty that commit.
                        if await merger.merge(path, own, version, base) != fixed:
                            raise Overlap
                    except Overlap:
                        raise self._overlap(path) from None
                    merged[path, own] = version if isinstance(version, Blob) else None
                changes[commit][path] = merged[path, own]
        await merger.store()
        return changes

    async def _require_folders(self, repo: Repo, added: list[str], older: Mapping[str, Mapping[str, object]]) -> None:
        """A new file must not take the place of an older commit's folder, nor its folder that of a file."""
        folders = {folder for changed in older.values() for path in changed for folder in folders_of(path)}
        if taken := folders.intersection(added):
            raise self._overlap(min(taken))
        needed = sorted({folder for path in added for folder in folders_of(path) if "\n" not in folder})
        names = [(commit, folder) for commit in self.parents for folder in needed]
        stdin = encode("".join(f"{commit}:{folder}\n" for commit, folder in names))
        kinds = await repo.git.lines("cat-file", "--batch-check=%(objecttype)", stdin=stdin) if names else []
        if "blob" in kinds:
            raise self._overlap(names[kinds.index("blob")][1])

    def _overlap(self, path: str) -> Failed:
        return Failed(
            printable(f"A commit after {self.target[:SHORT]} changed the same part of {path}. Nothing was changed."),
            f"file.history shows it: fix that one up instead. Or commit with the message 'fixup! {self.target[:SHORT]}'"
            ", and settle the conflicts of branch.rebase with autosquash=true.",
        )

    async def _write(self, repo: Repo, changes: Mapping[str, Versions], worded: str) -> list[str]:
        """The commits' new ids. As in a rebase, each keeps its author, and is signed if git's config says so."""
        nothing, lines = Blob("0", "0" * len(self.head)), []
        for commit, parents in self.parents.items():
            versions = ((path, blob or nothing) for path, blob in changes.get(commit, {}).items())
            entries = "".join(f"{blob.mode} {blob.id}\t{_quoted(path)};" for path, blob in versions)
            lines.append(f"{commit}|{worded if commit == self.target else commit}|{' '.join(parents)}|{entries}\n")
        config = await read_config(repo)
        done = await repo.machine.shell(
            _REWRITE,
            config.get("i18n.commitEncoding") or "UTF-8",
            "-S" if config.is_on("commit.gpgSign") else "",
            cwd=repo.root,
            env=ENVIRONMENT | {"GIT_DIR": repo.layout.git_dir},
            stdin="".join(lines).encode(),
            timeout=repo.context.limits.job_timeout,
            ok=None,
        )
        if done.exit_code:
            raise failure("commit-tree", done.error_text)
        return done.text.split()


async def prepare_fold(repo: Repo, name: str) -> Fold:
    if as_count(name) is not None:
        raise InvalidInput("A count could mean either of two commits here.", "Give an id, or HEAD, HEAD~1 and so on.")
    repo.require_no_operation()
    target, head = await together([repo.resolve(name), repo.resolve("HEAD")])

    async def read_parents(*args: str) -> list[str]:
        return await repo.git.lines("rev-list", "--parents", "--topo-order", "--reverse", *args, "--")

    own, descendants, unpushed, [subject] = await together(
        [
            read_parents("-1", target),
            read_parents(f"--max-count={MOST_COMMITS}", "--ancestry-path", head, f"^{target}"),
            repo.git.lines("rev-list", head, "--not", f"{target}^@", "--remotes", "--"),
            repo.git.lines("log", "-1", "--format=%s%n", "-z", target, "--"),
        ]
    )
    parents = {commit: rest for commit, *rest in map(str.split, own + descendants)}
    if head not in parents:
        raise InvalidInput(
            f"{name} is not in this branch's history. Changing a commit gives it, and those after it, new ids.",
            "repo.log shows the present ones.",
        )
    if len(parents) > MOST_COMMITS:
        raise InvalidInput(f"{name} is {MOST_COMMITS} or more commits back.", "Make a new commit instead.")
    if not parents[target] and not await is_root_commit(repo, target):
        raise Failed(f"This shallow clone lacks the parents of {name}.", "The user can run git fetch --deepen=1.")
    return Fold(target, head, subject, parents, pushed_warnings(len(parents.keys() - set(unpushed))))


async def _compare(
    repo: Repo, base: str, commits: list[str], paths: list[str]
) -> dict[str, dict[str, tuple[Blob | None, Blob | None]]]:
    """For each commit, the files that differ from `base`: the version there, and its own."""
    flags = ["--stdin", "--always", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none"]
    stdin = "".join(f"{commit} {base}\n" for commit in commits).encode()  # which makes `base` stand for its parents
    fields = iter(await repo.git.fields("diff-tree", *flags, "--", *literal(paths), stdin=stdin))
    found: dict[str, dict[str, tuple[Blob | None, Blob | None]]] = {commit: {} for commit in commits}
    commit = ""
    for field in fields:
        if field.startswith(":"):
            old_mode, new_mode, old, new, _ = field[1:].split()
            found[commit][next(fields)] = _blob(old_mode, old), _blob(new_mode, new)
        else:
            commit = field
    return found


def _blob(mode: str, object_id: str) -> Blob | None:
    return Blob(mode, object_id) if mode.strip("0") else None


def _quoted(path: str) -> str:
    """As git reads a quoted name, with every byte in octal, so that the script sees nothing of it."""
    return '"' + "".join(f"\\{byte:03o}" for byte in encode(path)) + '"'
