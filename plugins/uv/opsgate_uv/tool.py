from typing import Any

from opsgate import BaseHandler, Machine
from opsgate_uv.process import Uv


class UvHandler(BaseHandler[Uv]):
    async def initialize(self, machine: Machine, params: Any) -> Uv:
        return Uv(machine)


tool = UvHandler(
    "uv",
    "Python projects and tools with uv, on any host. For trouble, start with env diagnose.",
    actions_in="opsgate_uv.actions",
    change_hint="upgrade and clean need package or all=true.",
)
