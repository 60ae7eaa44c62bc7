"""A small plugin that keeps notes in files, for testing the pipeline without git, uv or Docker."""

import asyncio
import hashlib
from typing import Literal

from pydantic import Field

from opsgate import (
    BaseHandler,
    Content,
    Failed,
    HostInput,
    HostResult,
    Machine,
    NotFound,
    Offset,
    Paged,
    Plan,
    Plugin,
    Result,
    TextPage,
    Undo,
    Word,
)

notes = BaseHandler("notes", "Notes in files.")


class Path(HostInput):
    path: Word


class Show(Path, Offset):
    pass


class Note(TextPage, HostResult):
    pass


@notes.read("note", "show", scope="find")
async def show(machine: Machine, params: Show) -> Note:
    """A note's text."""
    data = await machine.read_file(await machine.confine(params.path, read_only=True))
    if data is None:
        raise NotFound(f"There is no {params.path}.", "Write it first.")
    return Note(content=data.decode())


class Count(HostInput, Paged):
    to: int = 3
    word: str = "row"


class Numbered(HostResult):
    number: int
    word: str


@notes.read("count", scope="each")
async def count(machine: Machine, params: Count) -> list[Numbered]:
    """Numbered rows from every host."""
    await machine.run(["true"])
    return [Numbered(number=number, word=params.word) for number in range(params.to)]


class Echo(HostInput):
    text: str | None = None
    since: Word | None = None
    lines: int = Field(50, ge=0, le=500, description="How many")
    paths: list[str] | None = None
    flag: bool = True
    mode: Literal["short", "long"] = "short"


class Echoed(Result):
    given: dict


@notes.read("echo")
async def echo(machine: Machine, params: Echo) -> Echoed:
    """The parameters, as the action got them."""
    if params.text == "crash":
        raise KeyError("a bug")
    print("a stray print")
    return Echoed(given=params.model_dump(exclude={"host"}))


@notes.undo("file")
class OldFile(Undo):
    path: str
    data: bytes

    async def fingerprint(self, machine):
        return hashlib.sha256(await machine.read_file(self.path) or b"").hexdigest()

    async def plan(self, machine, after):
        if await machine.read_file(self.path) == self.data:
            return Plan()
        return Plan([f"restore {self.path}"], lambda: machine.write_file(self.path, self.data), locks=[self.path])


class Append(Path):
    content: Content
    plan_in: float = 0
    pause: float = 0
    """Seconds after the write in which it can be stopped."""
    finish_in: float = 0
    """Seconds in which it cannot."""
    fail: Literal["before", "after"] | None = None
    risky: bool = False


@notes.change("note", "append", scope="find")
async def append(machine: Machine, params: Append) -> Plan:
    """Add to a note."""
    path = await machine.confine(params.path)
    await asyncio.sleep(params.plan_in)
    old = await machine.read_file(path)
    if old is None:
        raise NotFound(f"There is no {params.path}.", "Write it first.")

    async def apply():
        if params.fail == "before":
            raise Failed("It broke early.")
        await machine.write_file(path, old + params.content.encode())
        await machine.context.progress("written")
        async with machine.context.stoppable():
            await asyncio.sleep(params.pause)
        await asyncio.sleep(params.finish_in)
        if params.fail == "after":
            raise Failed("It broke late.")

    return Plan(
        [f"add {len(params.content)} characters to {path}"] if params.content else [],
        apply,
        undo=OldFile(path=path, data=old),
        destroys=params.risky,
        basis=[path, hashlib.sha256(old).hexdigest()],
        locks=[path],
    )


plugin = Plugin("notes", [notes])
