"""uv's cache: cache info, prune and clean."""

from opsgate import HostInput, Plan, Result, together
from opsgate_uv.inputs import PackagesOrAllInput
from opsgate_uv.process import Uv
from opsgate_uv.tool import tool

# uv waits for every running `uv run` and `uvx` to end before it removes anything, by default for five minutes.
_BRIEF_WAIT = {"UV_LOCK_TIMEOUT": "15"}


class CacheInfo(Result):
    path: str
    size_bytes: int

    def text(self) -> str:
        return f"{self.path} holds {self.size_bytes / 1e6:,.1f} MB"


class CleanedCache(CacheInfo):
    freed_bytes: int

    def text(self) -> str:
        return f"Freed {self.freed_bytes / 1e6:,.1f} MB. {super().text()}"


async def _measure(uv: Uv) -> CacheInfo:
    path, size = await together([uv.query("cache", "dir"), uv.query("cache", "size")])
    return CacheInfo(path=path.text.rstrip("\n"), size_bytes=int(size.text))


@tool.read("cache", "info")
async def info(uv: Uv, params: HostInput) -> CacheInfo:
    """Where uv's cache is, and its size."""
    return await _measure(uv)


@tool.change("cache", "prune")
async def prune(uv: Uv, params: HostInput) -> Plan:
    """Remove the cache's unused entries and its temporary environments."""
    return await _plan_removal(uv, "unused entries and temporary environments", "prune")


@tool.change("cache", "clean")
async def clean(uv: Uv, params: PackagesOrAllInput) -> Plan:
    """Remove the cache's entries for `package`, or with `all` everything. They are downloaded again when needed."""
    return await _plan_removal(uv, ", ".join(params.package) or "everything", "clean", "--", *params.package)


async def _plan_removal(uv: Uv, what: str, *words: str) -> Plan:
    before = await _measure(uv)
    await uv.machine.touch(before.path)

    async def apply() -> CleanedCache:
        await uv.apply("cache", *words, env=_BRIEF_WAIT)
        after = await _measure(uv)
        return CleanedCache(**dict(after), freed_bytes=max(before.size_bytes - after.size_bytes, 0))

    effects = [f"remove {what} from {before.path}"] if before.size_bytes else []
    return Plan(effects, apply, locks=["uv cache"], result=before)
