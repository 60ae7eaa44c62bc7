import asyncio

from pydantic import Field, model_validator

from opsgate import (
    Content,
    Context,
    Failed,
    FileState,
    Offset,
    TextPage,
    Word,
    file_diff,
    together,
)
from opsgate_homelab.files.ends import End, SourceInput, ends
from opsgate_homelab.files.entries import checksum
from opsgate_homelab.files.masked import holds_secrets
from opsgate_homelab.tools import scout


class DeltaInput(SourceInput, Offset):
    target: Word | None = Field(None, description="host:/path, or a path on `host`")
    content: Content | None = None

    @model_validator(mode="after")
    def _has_other_side(self) -> "DeltaInput":
        if self.target is None and self.content is None:
            raise ValueError("give `target` (another file) or `content` (text) to compare `source` with")
        return self


class Difference(TextPage):
    source: str
    target: str
    identical: bool | None
    """None when the answer would depend on secrets that the caller supplied."""


@scout.read("delta", scope="fleet")
async def delta(context: Context, params: DeltaInput) -> Difference:
    """A unified diff from `source` to the file `target`, on any hosts, or to the text `content`.

    `content` wins if both are given and it is not empty. Secrets are not compared with `content`. Of binary files
    and files over 8 MiB, it says only whether they differ.
    """
    if params.target and not params.content:
        return await _between_files(context, *ends(context, params, params.source, params.target))
    [source] = ends(context, params, params.source)
    entry = await source.file()
    old, new = await _read(source, entry.path), (params.content or "").encode()
    diff = await asyncio.to_thread(file_diff, context, old, new, str(source), "content")
    identical = old == new
    if not diff and await holds_secrets(context, old):
        context.note("They are the same but for secrets, which are not compared.")
        return Difference(source=str(source), target="content", identical=None, content="")
    return Difference(source=str(source), target="content", identical=identical, content=diff)


async def _between_files(context: Context, source: End, target: End) -> Difference:
    first, second = await together([source.file(), target.file()])
    sides = (source, first), (target, second)
    diff = ""
    if max(first.size, second.size) > FileState.MAX_BYTES:
        context.note(f"Files over {FileState.MAX_BYTES // 2**20} MiB are compared by size and checksum only.")
        identical = first.size == second.size
        if identical:
            identical = len({*await together(checksum(end.machine, entry, end.sudo) for end, entry in sides)}) == 1
    else:
        old, new = await together(_read(end, entry.path) for end, entry in sides)
        identical = old == new
        diff = await asyncio.to_thread(file_diff, context, old, new, str(source), str(target))
        if not identical and not diff:
            context.note("They differ only in secrets, or in bytes that are not UTF-8.")
        elif not identical and old.replace(b"\r\n", b"\n") == new.replace(b"\r\n", b"\n"):
            context.note("They differ only in line endings (CRLF and LF).")
    return Difference(source=str(source), target=str(target), identical=identical, content=diff)


async def _read(end: End, path: str) -> bytes:
    data = await end.machine.read_file(path, max_bytes=FileState.MAX_BYTES, sudo=end.sudo)
    if data is None:
        raise Failed(f"{end} went away while it was being read.", "Try again.")
    return data
