"""uv's cache."""

from opsgate import HostInput, Plan, Result, together
from opsgate_uv.inputs import SomeOrAll
from opsgate_uv.program import Uv
from opsgate_uv.tool import tool

# uv waits for every running `uv run` and `uvx` to end before it removes anything, by default for five minutes.
_BRIEF_WAIT = {"UV_LOCK_TIMEOUT": "15"}


class Cache(Result):
    path: str
    size_bytes: int

    def text(self) -> str:
        return f"{self.path} holds {self.size_bytes / 1e6:,.1f} MB"


class Cleaned(Cache):
    freed_bytes: int

    def text(self) -> str:
        return f"Freed {self.freed_bytes / 1e6:,.1f} MB. {super().text()}"


async def _measure(uv: Uv) -> Cache:
    path, size = await together([uv.look("cache", "dir"), uv.look("cache", "size")])
    return Cache(path=path.text.rstrip("\n"), size_bytes=int(size.text))


@tool.read("cache", "info")
async def info(uv: Uv, params: HostInput) -> Cache:
    """Where uv's cache is, and its size."""
    return await _measure(uv)


@tool.change("cache", "prune")
async def prune(uv: Uv, params: HostInput) -> Plan:
    """Remove the cache's unused entries and its temporary environments."""
    return await _removal(uv, "unused entries and temporary environments", "prune")


@tool.change("cache", "clean")
async def clean(uv: Uv, params: SomeOrAll) -> Plan:
    """Remove the cache's entries for `package`, or with `all` everything. They are downloaded again when needed."""
    return await _removal(uv, ", ".join(params.package) or "everything", "clean", "--", *params.package)


async def _removal(uv: Uv, what: str, *words: str) -> Plan:
    before = await _measure(uv)

    async def apply() -> Cleaned:
        await uv.do("cache", *words, env=_BRIEF_WAIT)
        after = await _measure(uv)
        return Cleaned(**dict(after), freed_bytes=max(before.size_bytes - after.size_bytes, 0))

    effects = [f"remove {what} from {before.path}"] if before.size_bytes else []
    return Plan(effects, apply, locks=["uv cache"], result=before)
