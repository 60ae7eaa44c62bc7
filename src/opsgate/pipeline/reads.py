"""The second half of the pipeline, for reads.

A read's real hosts and paths are known only once it has run. Nothing is shown until policy allows them.
"""

from typing import Any

from opsgate.model.errors import Denied, OpsError
from opsgate.model.results import Result
from opsgate.output.rendering import printable
from opsgate.output.sheets import Sheet
from opsgate.pipeline.approval import Matter, require_approval
from opsgate.pipeline.call import Call, CoreHandler
from opsgate.pipeline.dispatch import dispatch, join
from opsgate.pipeline.questions import Wording
from opsgate.pipeline.turns import Places
from opsgate.safety.policy import Verdict, strictest
from opsgate.tools.handler import BaseHandler, Request
from opsgate.tools.registry import SelfListed


class ReadStages:
    def __init__(self, handler: BaseHandler[Any], request: Request, call: Call) -> None:
        self._handler = handler
        self._request = request
        self._call = call

    @property
    def places(self) -> Places:
        return {machine.name: sorted(machine.paths) for machine in self._call.context.machines.values()}

    async def run(self) -> Result:
        if isinstance(self._handler, SelfListed):
            # Only the other server says that this tool just reads, so here policy comes first.
            await self._check_policy()
            return await self._read()
        try:
            result = await self._read()
        except OpsError:
            await self._check_policy()  # an error may quote what was read
            raise
        await self._check_policy()
        return result

    async def rehearse(self) -> Verdict:
        """What policy will say of it as a later step. Raises if it is denied; any other failure may yet be mended."""
        if not isinstance(self._handler, SelfListed | CoreHandler):
            try:
                await self._read()
            except Denied:
                raise
            except OpsError:
                pass
        return self._judge()

    async def describe(self, wording: Wording) -> Sheet:
        if isinstance(self._handler, SelfListed):
            effects = "\n".join(self._handler.effects(self._request.params))
            return Sheet(notes=[printable(wording.masked(effects, narrow=True))])
        lines = [" ".join(["Read", *map(repr, paths), "on", host]) for host, paths in self.places.items()]
        return Sheet(notes=lines or ["Read only"])

    async def _read(self) -> Result:
        async with self._call.job.stoppable():
            answers, _ = await dispatch(self._handler, self._request, self._call)
        return join(self._request, answers, self._call.context)

    def _judge(self) -> Verdict:
        guard, verdicts = self._call.guard, []
        for machine in self._call.context.machines.values() or (None,):
            verdicts.append(guard.verdict("read", machine))
            if verdicts[-1] == "deny":
                raise guard.denial(machine.host if machine else None)
        return strictest(verdicts)

    async def _check_policy(self) -> None:
        call = self._call
        if self._judge() == "ask" and not (call.turn and call.turn.clears_read(self.places)):
            await require_approval(self._request, call, Matter(self.places, self.describe), spend=True)
