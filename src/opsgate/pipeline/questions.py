"""The text that a person is asked to approve. No mask in it hides what the caller wrote."""

import asyncio
import math
from collections.abc import Iterator
from typing import Any

from opsgate.model.results import to_json
from opsgate.output.masking import hide
from opsgate.output.paging import dumps
from opsgate.output.rendering import one_line, printable
from opsgate.output.sheets import Sheet, ShownPlan
from opsgate.pipeline.call import Call
from opsgate.pipeline.proposal import Proposal, effect_of
from opsgate.safety.policy import LOCAL
from opsgate.tools.commands import CommandInput
from opsgate.tools.handler import Request
from opsgate.tools.plans import Plan

_SHORT = 100
_NO_QUOTING = str.maketrans("", "", "'\"\\")


class Wording:
    def __init__(self, request: Request, call: Call) -> None:
        self._request = request
        self._call = call
        self._given: dict[str, Any] = to_json(request.given())
        written = "\n".join(_texts(self._given))
        # A plan may quote a command's words anew.
        self._written = f"{written}\n{written.translate(_NO_QUOTING)}"

    def heading(self) -> str:
        caller = self._call.caller
        return self.call() + ("" if caller == LOCAL else f" (asked for by {caller.name})")

    def call(self) -> str:
        """A reminder of what was asked. The plan says the rest."""
        words = [word for word in self._arguments() if len(word) <= _SHORT]
        return self._request.action.full_name + one_line("".join(words))

    def long_arguments(self) -> list[str]:
        """What `call` leaves out, for where there is no plan yet."""
        return [" " + printable(word).replace("\n", "\n    | ") for word in self._arguments() if len(word) > _SHORT]

    async def plans(self, proposal: Proposal) -> Sheet:
        plans = [
            ShownPlan(
                host=plan.host,
                effect=effect_of(plan),
                can_undo=bool(plan.undo),
                time_limit=self._time_limit(plan),
                effects=[one_line(self.masked(effect, narrow=True)) for effect in plan.effects],
                warnings=[one_line(self.masked(warning)) for warning in plan.warnings],
                diff=printable(await self._diff(plan)).rstrip("\n"),
            )
            for plan in proposal.pending
        ]
        gaps = [f"Not on {host}: {one_line(self.masked(error.message))}" for host, error in proposal.errors.items()]
        return Sheet(plans=plans, gaps=gaps)

    def masked(self, text: str, *, narrow: bool = False) -> str:
        spans = self._call.masker.spans(text, narrow=narrow)
        return hide(text, [(start, end) for start, end in spans if text[start:end] not in self._written])

    async def _diff(self, plan: Plan) -> str:
        parameters = self._request.action.parameters
        contents = [value for name, value in self._given.items() if name in parameters and parameters[name].is_content]
        if plan.question_diff and contents:
            return await plan.question_diff([*_texts(contents)])
        return await asyncio.to_thread(self.masked, plan.diff or "")

    def _arguments(self) -> list[str]:
        is_run = self._request.action.full_name == "gateway.run"  # whose steps each have a heading of their own
        given = {name: value for name, value in self._given.items() if not (is_run and name == "steps")}
        return [f" {name}={value if isinstance(value, str) else dumps(value)}" for name, value in given.items()]

    def _time_limit(self, plan: Plan) -> str:
        seconds, params = plan.time_limit, self._request.params
        if seconds is None and isinstance(params, CommandInput):
            seconds = params.caller_command().seconds(self._call.context)
        if seconds is None:
            return ""
        if math.isinf(seconds):
            return "no time limit"
        return f"time limit {seconds:g} s" if seconds < 120 or seconds % 60 else f"time limit {seconds / 60:g} min"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)
