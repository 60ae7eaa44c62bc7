from typing import Any

from opsgate import BaseHandler, Machine
from opsgate_uv.program import Uv


class UvHandler(BaseHandler[Uv]):
    async def initialize(self, machine: Machine, params: Any) -> Uv:
        return Uv(machine)


tool = UvHandler(
    "uv",
    "Python projects, environments and tools with uv, here or on a host. If something is wrong, try env diagnose.",
    change_hint="A failed change is put back. deps upgrade takes package or all=true.",
)
