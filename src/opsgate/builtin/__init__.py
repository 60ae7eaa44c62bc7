"""The `gateway` tool. Each module here declares some of its actions."""

from opsgate.actions.context import Context
from opsgate.actions.handler import BaseHandler

gateway_tool: BaseHandler[Context] = BaseHandler(
    "gateway", "opsgate itself: its state, jobs, history and undos.", actions_in=__name__, scope="fleet"
)
