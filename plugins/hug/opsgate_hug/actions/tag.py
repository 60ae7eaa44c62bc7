"""Tags: tag.list, create and delete."""

from pydantic import Field

from opsgate import Plan, Result, Word
from opsgate_hug.actions.branch import ListRefsInput, RefNameInput
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.filenames import Printable, encode
from opsgate_hug.git.repo import TAGS, Repo
from opsgate_hug.tool import Message, hug

_FORMAT = "%(refname:strip=2)%00%(objectname)%00%(*objectname)%00%(creatordate:iso-strict)%00%(subject)"


class Tag(Result):
    name: Printable
    commit: str
    annotated: bool
    date: str
    subject: Printable

    def text(self) -> str:
        return f"{self.name} {self.commit[:SHORT]} {self.date[:10]} {self.subject}"


@hug.read("tag", "list")
async def list_tags(repo: Repo, params: ListRefsInput) -> list[Tag]:
    """Tags, newest first."""
    flags = ["--sort=-version:refname", "--sort=-creatordate", f"--format={_FORMAT}", *await params.flags(repo)]
    rows = (line.split("\0") for line in await repo.git.lines("for-each-ref", *flags, TAGS))
    return [
        Tag(name=name, commit=peeled or target, annotated=bool(peeled), date=date, subject=subject)
        for name, target, peeled, date, subject in rows
    ]


class CreateTagInput(RefNameInput):
    target: Word = "HEAD"
    message: Message | None = Field(None, description="Makes it an annotated tag")


@hug.change("tag", "create")
async def create(repo: Repo, params: CreateTagInput) -> Plan:
    """Tag a commit: annotated if there is a `message`, and else lightweight. It never moves an existing tag."""
    await repo.require_free_name(TAGS, params.name)
    commit = await repo.resolve(params.target)

    async def apply() -> None:
        # A message makes it annotated. Saying --annotate as well would override tag.forceSignAnnotated.
        flags = ["--file=-", "--cleanup=whitespace"] if params.message else []
        await repo.git.apply("tag", *flags, "--", params.name, commit, stdin=encode(params.message or ""))

    return await plan_change(
        repo,
        [f"create tag {params.name} at {commit[:SHORT]}"],
        apply,
        undo=None,
        refs=[TAGS + params.name],
        basis=[commit],
    )


@hug.change("tag", "delete", destroys=True)
async def delete(repo: Repo, params: RefNameInput) -> Plan:
    """Delete a tag here. Remotes keep theirs."""
    ref, target = TAGS + params.name, await repo.ref_target(TAGS, params.name)

    async def apply() -> None:
        await repo.git.apply("update-ref", "--no-deref", "-d", ref, target)

    effect = f"delete tag {params.name} at {(await repo.find(ref) or target)[:SHORT]} in {repo.root}"
    return await plan_change(repo, [effect], apply, undo="refs", refs=[ref], basis=[target])
