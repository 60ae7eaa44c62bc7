"""The `gateway` tool. Each module here declares some of its actions."""

from opsgate.pipeline.context import Context
from opsgate.tools.handler import BaseHandler

gateway_tool: BaseHandler[Context] = BaseHandler(
    "gateway", "opsgate itself: its state, jobs, history and undos.", actions_in=__name__, scope="fleet"
)
