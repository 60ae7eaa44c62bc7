"""Git's autostash: local edits are put aside for a merge or a rebase, and put back when it ends."""

from dataclasses import dataclass, field

from opsgate_hug.git.config import GitConfig
from opsgate_hug.git.diffs import changed_paths
from opsgate_hug.git.filenames import file_effects, first_few
from opsgate_hug.git.index import read_assumed_unchanged
from opsgate_hug.git.repo import Repo
from opsgate_hug.git.status import read_status


@dataclass(frozen=True)
class Autostash:
    edited: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    """The assume-unchanged files, which git resets without stashing them."""
    commit: str | None = None
    """The stash, if an operation in progress has made it already."""

    @property
    def flag(self) -> str:
        return "--autostash" if self.edited else "--no-autostash"

    @property
    def effects(self) -> list[str]:
        if not self.edited:
            return []
        how = "put back the edits that it stashed" if self.commit else "stash local edits meanwhile, and put them back"
        return [f"{how}: {first_few(self.edited)}", *file_effects("lose any changes to assume-unchanged", self.assumed)]


NO_AUTOSTASH = Autostash()


async def plan_autostash(repo: Repo, config: GitConfig, *keys: str) -> Autostash:
    """`keys` are the settings that ask for it, of which the first that is set decides."""
    if not (config.is_on(*keys) and await repo.head()):
        return NO_AUTOSTASH
    await repo.machine.read_ahead(read_status(repo), read_assumed_unchanged(repo))
    edited = [entry.path for entry in (await read_status(repo)).entries if not entry.is_submodule]
    return Autostash(edited, await read_assumed_unchanged(repo)) if edited else NO_AUTOSTASH


async def waiting_autostash(repo: Repo) -> Autostash:
    """The edits that the merge or rebase in progress will put back."""
    if repo.layout.operation == "rebase":
        name = (await repo.read_records("rebase-merge/autostash", "rebase-apply/autostash")).strip()
    else:
        name = "MERGE_AUTOSTASH" if repo.layout.operation in ("merge", "squash") else ""
    if not (name and (commit := await repo.find(name))):
        return NO_AUTOSTASH
    return Autostash(list(await changed_paths(repo, f"{commit}^", commit)), commit=commit)
