"""The one path that every call takes.

validate_input → policy → initialize → the action → [changes.py] → mask → page → format_response → audit
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opsgate.model.errors import Denied, InvalidInput, OpsError, as_ops_error
from opsgate.model.inputs import Offset
from opsgate.model.results import Result
from opsgate.output.paging import Window
from opsgate.output.rendering import printable
from opsgate.output.reply import Reply
from opsgate.pipeline.approval import Waiting, require_approval
from opsgate.pipeline.auditing import audit, audited_arguments
from opsgate.pipeline.call import Call
from opsgate.pipeline.changes import ChangeStages
from opsgate.pipeline.dispatch import dispatch, join
from opsgate.pipeline.presenting import present
from opsgate.pipeline.questions import Wording
from opsgate.safety.policy import strictest
from opsgate.tools.handler import BaseHandler, Request
from opsgate.tools.help import tool_help
from opsgate.tools.registry import WRITE_SUFFIX, SelfListed


async def run_call(
    call: Call, tool: str, arguments: Mapping[str, Any], *, wait: bool = True, page_bytes: int | None = None
) -> Reply:
    """Unless `wait` is set, a call that outlasts `limits.inline_seconds` is answered with a job's id."""
    limits, job = call.context.limits, call.job
    stages = Stages(call, tool, arguments, page_bytes or limits.page_bytes)
    if reply := await call.services.jobs.run(job, stages.run(), None if wait else limits.inline_seconds):
        return reply
    note = f"Still running. For its result, call gateway with action=job subaction=get id={job.id} wait_seconds=40."
    return Reply(job=job.id, notes=[note], as_json=call.as_json)


class Stages:
    def __init__(self, call: Call, tool: str, arguments: Mapping[str, Any], page_bytes: int) -> None:
        self._call = call
        self._tool = tool
        self._arguments = arguments
        self._handler: BaseHandler[Any] | None = None
        self._is_help = arguments.get("action") == "help"
        # synapse-mcp's help takes `format`.
        asked = arguments.get("response_format") or (self._is_help and arguments.get("format"))
        call.as_json = asked == "json"
        self._window = Window(page_bytes, call.as_json)

    async def run(self) -> Reply:
        """Raises nothing but cancellation."""
        entry = self._call.entry
        entry.action = self._tool[:100]
        try:
            try:
                reply = await self._present(await self._answer())
            except Exception as raised:
                error = as_ops_error(raised)
                question = error.question if isinstance(error, Waiting) else None
                reply = await self._present(Reply(error.result, error.problem(), undo=entry.undo, question=question))
            if reply.error:
                entry.outcome, entry.message = reply.error.kind, reply.error.message[:500]
            return reply
        except asyncio.CancelledError:
            entry.outcome = "cancelled"
            raise
        finally:
            await audit(self._call, tool_is_known=self._handler is not None)

    async def _answer(self) -> Reply:
        call = self._call
        handler = self._handler = await self._find_handler()
        if self._is_help and handler.has_help:
            return self._help(handler)
        request = handler.validate_input(self._arguments)
        action, params = request.action, request.params
        call.entry.action = call.job.action = call.guard.action = action.full_name
        call.entry.effect = call.guard.effect = action.effect
        call.entry.arguments = audited_arguments(request, call.masker)
        self._check_access(request)
        if action.effect != "read":
            return await ChangeStages(handler, request, call).run()
        if isinstance(params, Offset):
            self._window = replace(self._window, offset=params.offset, limit=getattr(params, "limit", None))
        result = await self._read(handler, request)
        call.entry.outcome = "ok"
        return Reply(result)

    async def _find_handler(self) -> BaseHandler[Any]:
        services = self._call.services
        seconds = services.config.file.limits.timeout
        proxy = await services.upstreams.handler(self._tool, seconds) if services.upstreams else None
        return proxy or services.registry.handler(self._tool, self._call.caller)

    def _check_access(self, request: Request) -> None:
        """Refuse what no host, path or plan could make acceptable."""
        call, action = self._call, request.action
        listed = call.services.registry.listed_name(action)
        if not call.caller.may_use(listed):
            raise Denied(f"This token may not use {listed}.", "Only the user can change that, in opsgate's config.")
        if not call.services.registry.is_open(action, call.caller):
            raise call.guard.denial()
        came_to_read_tool = listed != self._tool and listed.endswith(WRITE_SUFFIX)
        if action.effect != "read" and (call.in_batch or came_to_read_tool):
            raise InvalidInput(f"{action.name} is a change, and this call only reads.", f"Send it to {listed}.")

    async def _read(self, handler: BaseHandler[Any], request: Request) -> Result:
        """A read's real hosts and paths are known only once it has run. Nothing is shown until policy allows them."""
        if isinstance(handler, SelfListed):
            # Only the other server says that this tool just reads, so here policy comes first.
            await self._check_read_policy(request, "\n".join(handler.effects(request.params)))
            return await self._run_read(handler, request)
        try:
            result = await self._run_read(handler, request)
        except OpsError:
            await self._check_read_policy(request)  # an error may quote what was read
            raise
        await self._check_read_policy(request)
        return result

    async def _run_read(self, handler: BaseHandler[Any], request: Request) -> Result:
        answers, _ = await dispatch(handler, request, self._call)
        return join(request, answers, self._call.context)

    async def _check_read_policy(self, request: Request, description: str = "Read only") -> None:
        """`description` is what a person is shown of a read that uses no host."""
        call = self._call
        machines = list(call.context.machines.values())
        verdicts = []
        for machine in machines or (None,):
            verdicts.append(call.guard.verdict("read", machine))
            if verdicts[-1] == "deny":
                raise call.guard.denial(machine.host if machine else None)
        if strictest(verdicts) == "ask":
            places = {machine.name: sorted(machine.paths) for machine in machines}
            lines = [" ".join(["Read", *map(repr, paths), "on", host]) for host, paths in places.items()]

            async def describe(wording: Wording) -> str:
                return "\n".join(lines) or printable(wording.masked(description, narrow=True))

            await require_approval(request, call, places, describe, None, spend=True)

    def _help(self, handler: BaseHandler[Any]) -> Reply:
        call = self._call
        call.entry.action, call.entry.outcome = f"{handler.name}.help", "ok"
        given = (self._arguments.get("topic"), self._arguments.get("subaction"))
        topic = next((str(topic) for topic in given if topic not in (None, "", "null")), "")
        offset = str(self._arguments.get("offset"))
        self._window = replace(self._window, offset=int(offset) if offset.isdecimal() and len(offset) < 9 else 0)
        return Reply(tool_help(handler.name, call.services.registry.open_actions(handler, call.caller), topic))

    async def _present(self, reply: Reply) -> Reply:
        reply = await present(reply, self._call, self._window)
        return self._handler.format_response(reply) if self._handler else reply
