"""The one path that every call takes.

validate_input → policy → initialize → the action → [changes.py] → mask → format_response → audit
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from opsgate.hosts.machine import Machine
from opsgate.model.errors import Denied, InvalidInput, OpsError, as_ops_error
from opsgate.model.inputs import Offset
from opsgate.model.results import Result, to_json
from opsgate.output.paging import Window, dumps
from opsgate.output.rendering import as_text, printable
from opsgate.output.reply import Reply
from opsgate.pipeline.approval import Waiting, require_approval
from opsgate.pipeline.changes import Change
from opsgate.pipeline.context import Context
from opsgate.pipeline.dispatch import dispatch, join
from opsgate.safety.policy import strictest
from opsgate.tools.handler import BaseHandler, Request
from opsgate.tools.help import tool_help
from opsgate.tools.registry import WRITE_SUFFIX, SelfListed

log = logging.getLogger("opsgate")

AUDITED_BYTES = 2000


@dataclass
class Call:
    context: Context
    tool: str
    arguments: Mapping[str, Any]
    page_bytes: int

    def __post_init__(self) -> None:
        self._handler: BaseHandler[Any] | None = None
        # synapse-mcp's help takes `format`.
        asked = self.arguments.get("response_format") or (self._is_help and self.arguments.get("format"))
        self.context.as_json = asked == "json"
        self.window = Window(self.page_bytes, self.context.as_json)

    @property
    def _is_help(self) -> bool:
        return self.arguments.get("action") == "help"

    async def run(self) -> Reply:
        """Raises nothing but cancellation."""
        entry = self.context.entry
        entry.action = self.tool[:100]
        try:
            try:
                reply = self._present(await self._answer())
            except Exception as raised:
                error = as_ops_error(raised)
                question = error.question if isinstance(error, Waiting) else None
                reply = self._present(Reply(error.result, error.problem(), undo=entry.undo, question=question))
            if reply.error:
                entry.outcome, entry.message = reply.error.kind, reply.error.message[:500]
            return reply
        except asyncio.CancelledError:
            entry.outcome = "cancelled"
            raise
        finally:
            self._audit()

    async def _answer(self) -> Reply:
        context, registry = self.context, self.context.gateway.registry
        handler = self._handler = await context.gateway.handler(self.tool, context.caller)
        if self._is_help and handler.has_help:
            return self._help(handler)
        request = handler.validate_input(self.arguments)
        action = request.action
        context.entry.action = context.job.action = action.full_name
        context.entry.effect = context.effect = action.effect
        context.entry.arguments = self._audited(request)
        listed = registry.listed_name(action)
        if not context.caller.may_use(listed):
            raise Denied(f"This token may not use {listed}.", "Only the user can change that, in opsgate's config.")
        if not registry.is_open(action, context.caller):
            raise context.denial()
        if action.effect != "read" and (context.in_batch or (listed != self.tool and listed.endswith(WRITE_SUFFIX))):
            raise InvalidInput(f"{action.name} is a change, and this call only reads.", f"Send it to {listed}.")
        if action.effect != "read":
            return await Change(handler, request, context).run()
        if isinstance(request.params, Offset):
            self.window = replace(
                self.window, offset=request.params.offset, limit=getattr(request.params, "limit", None)
            )
        return Reply(await self._read(handler, request))

    async def _read(self, handler: BaseHandler[Any], request: Request) -> Result:
        if isinstance(handler, SelfListed):
            # That it only reads is another server's word, so nothing is sent until policy allows.
            self._release(request, "\n".join(handler.effects(request.params)))
            result = join(request, await dispatch(handler, request, self.context), self.context)
        else:
            try:
                result = join(request, await dispatch(handler, request, self.context), self.context)
            except OpsError:
                self._release(request)  # an error may quote what was read
                raise
            self._release(request)
        self.context.entry.outcome = "ok"
        return result

    def _release(self, request: Request, what: str = "Read only") -> None:
        """Only now are a read's real hosts and paths known. Nothing of it is shown until policy allows."""
        context = self.context
        machines: list[Machine | None] = [*context.machines.values()]
        verdicts = {machine: context.verdict("read", machine) for machine in machines or [None]}
        for machine, verdict in verdicts.items():
            if verdict == "deny":
                raise context.denial(machine.host if machine else None)
        if strictest(verdicts.values()) == "ask":
            places = {machine.name: sorted(machine.paths) for machine in context.machines.values()}
            text = "\n".join(
                f"Read {' '.join(map(repr, paths))} on {host}".replace("  ", " ") for host, paths in places.items()
            )
            text = text or printable(context.gateway.masker.text(what, narrow=True))
            require_approval(request, context, places, lambda: text, None, spend=True)

    def _help(self, handler: BaseHandler[Any]) -> Reply:
        context = self.context
        context.entry.action, context.entry.outcome = f"{handler.name}.help", "ok"
        topic = next(
            (str(t) for t in map(self.arguments.get, ("topic", "subaction")) if t not in (None, "", "null")), ""
        )
        offset = str(self.arguments.get("offset"))
        self.window = replace(self.window, offset=int(offset) if offset.isdecimal() and len(offset) < 9 else 0)
        return Reply(tool_help(handler.name, context.gateway.registry.open_actions(handler, context.caller), topic))

    def _present(self, reply: Reply) -> Reply:
        masker = self.context.gateway.masker
        error = masker.value(reply.error)
        reply = replace(
            reply,
            error=error and (replace(self.window, page_bytes=self.page_bytes // 2).shrink(error) or error),
            notes=masker.value([*self.context.notes, *reply.notes]),
            media=self.context.media,
            as_json=self.window.as_json,
        )
        if reply.result is not None:
            around = len(replace(reply, result=None).text.encode(errors="replace"))
            window = replace(self.window, page_bytes=max(self.page_bytes - around, self.page_bytes // 2))
            whole = window.show(reply.result, masker)
            reply = replace(reply, result=whole)
            if len(reply.text.encode(errors="replace")) > self.page_bytes and (cut := window.shrink(whole)):
                reply = replace(reply, result=cut, notes=[*reply.notes, self._keep(whole)])
        return self._handler.format_response(reply) if self._handler else reply

    def _keep(self, whole: Result) -> str:
        text = dumps(to_json(whole)) if self.window.as_json else as_text(whole)
        try:
            output = self.context.gateway.state.outputs.save(self.context.caller.name, text)
        except OpsError as error:
            return f"This answer was cut to fit, and the rest could not be kept. {error.message}"
        return f"This answer was cut to fit. For all of it, call gateway with action=output id={output}."

    def _audited(self, request: Request) -> str:
        """File contents are left out: a secret in one need not look like a secret."""
        given = request.given()
        for name, parameter in request.action.parameters.items():
            if parameter.is_content and name in given:
                given[name] = f"[{len(str(given[name]))} characters]"
        text = dumps(to_json(self.context.gateway.masker.value(given)) | ({"dry_run": True} if request.dry_run else {}))
        return text if len(text) <= AUDITED_BYTES else dumps({"cut": text[:AUDITED_BYTES]})

    def _audit(self) -> None:
        entry, gateway = self.context.entry, self.context.gateway
        entry.seconds = time.time() - entry.at
        entry.action = gateway.masker.text(entry.action).encode(errors="replace").decode()
        entry.message = entry.message.encode(errors="replace").decode()
        entry.hosts = entry.hosts or list(self.context.machines)
        for observe in gateway.observers:
            observe(entry if self._handler else replace(entry, action="unknown"))
        try:
            gateway.state.audit.save(entry)
        except OpsError as error:
            log.warning("call not audited: %s", error.message)
