"""Tags: tag.list, create, which also moves one, and delete."""

from dataclasses import replace
from functools import partial

from pydantic import Field

from opsgate import Failed, Plan, Result, Word, flags
from opsgate_hug.actions.branch import ListRefsInput, RefNameInput
from opsgate_hug.changes.plans import plan_change
from opsgate_hug.git.commits import SHORT
from opsgate_hug.git.config import read_config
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
    options = ["--sort=-version:refname", "--sort=-creatordate", f"--format={_FORMAT}", *await params.flags(repo)]
    rows = (line.split("\0") for line in await repo.git.lines("for-each-ref", *options, TAGS))
    return [
        Tag(name=name, commit=peeled or target, annotated=bool(peeled), date=date, subject=subject)
        for name, target, peeled, date, subject in rows
    ]


class CreateTagInput(RefNameInput):
    target: Word = "HEAD"
    message: Message | None = Field(None, description="Makes it an annotated tag")
    force: bool = Field(False, description="Move the tag if it exists")


@hug.change("tag", "create")
async def create(repo: Repo, params: CreateTagInput) -> Plan:
    """Tag a commit: annotated if there is a `message`, and else lightweight.

    `force` moves an existing tag (Hug's tm), which is a destroy. An annotated one keeps its message, unless
    there is a new one.
    """
    ref = TAGS + params.name
    await repo.machine.read_ahead(repo.refs(ref), repo.require_free_name(TAGS, params.name))
    if old := (await repo.refs(ref)).get(ref):
        if not params.force:
            raise Failed(f"{params.name} already exists.", "Choose another name, or move it with force=true.")
        return await _plan_move(repo, params, old)
    await repo.require_free_name(TAGS, params.name)
    commit = await repo.resolve(params.target)

    async def apply() -> None:
        await _write_tag(repo, params.name, commit, params.message)

    return await plan_change(
        repo,
        [f"create tag {params.name} at {commit[:SHORT]}"],
        apply,
        undo=None,
        refs=[ref],
        basis=[commit],
    )


async def _plan_move(repo: Repo, params: CreateTagInput, old: str) -> Plan:
    ref = TAGS + params.name
    describe = partial(
        repo.git.text, "for-each-ref", "--format=%(objecttype)%00%(contents)%00%(contents:signature)", ref
    )
    await repo.machine.read_ahead(repo.find(params.target), repo.find(old), describe(), read_config(repo))
    commit, old_commit = await repo.resolve(params.target), await repo.find(old) or old
    if commit == old_commit and not params.message:
        return Plan()
    kind, contents, signature = (await describe()).split("\0")
    message, cleanup = params.message, "whitespace"
    effect = f"move tag {params.name} from {old_commit[:SHORT]} to {commit[:SHORT]}"
    if message:
        effect += ", with a new message"
    elif kind == "tag":
        message, cleanup = contents.removesuffix(signature), "verbatim"
        effect += ", with its message"
    warnings = []
    config = await read_config(repo)
    if kind == "tag" and signature and not (config.is_on("tag.gpgSign") or config.is_on("tag.forceSignAnnotated")):
        warnings.append("It loses its signature, since git is not set to sign tags (tag.gpgSign).")

    async def apply() -> None:
        await _write_tag(repo, params.name, commit, message, cleanup, force=True)
        repo.context.note(f"Remotes keep the old tag until remote.push tag={params.name} force=true.")

    plan = await plan_change(
        repo, [effect], apply, undo="refs", refs=[ref], basis=[old, commit], warnings=warnings, destroys=True
    )
    return replace(plan, acts_as=["hug.tag.delete"])


async def _write_tag(
    repo: Repo, name: str, commit: str, message: str | None, cleanup: str = "whitespace", *, force: bool = False
) -> None:
    # A message makes it annotated. Saying --annotate as well would override tag.forceSignAnnotated.
    source = [] if message is None else ["--file=-", f"--cleanup={cleanup}"]
    await repo.git.apply("tag", *source, *flags(force=force), "--", name, commit, stdin=encode(message or ""))


@hug.change("tag", "delete", destroys=True)
async def delete(repo: Repo, params: RefNameInput) -> Plan:
    """Delete a tag here. Remotes keep theirs."""
    ref, target = TAGS + params.name, await repo.ref_target(TAGS, params.name)

    async def apply() -> None:
        await repo.git.apply("update-ref", "--no-deref", "-d", ref, target)

    effect = f"delete tag {params.name} at {(await repo.find(ref) or target)[:SHORT]} in {repo.root}"
    return await plan_change(repo, [effect], apply, undo="refs", refs=[ref], basis=[target])
