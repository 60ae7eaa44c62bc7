"""The text that a person is asked to approve. No mask in it hides what the caller wrote."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opsgate.model.errors import OpsError
from opsgate.model.results import Effect, to_json
from opsgate.output.masking import hide
from opsgate.output.paging import dumps
from opsgate.output.rendering import one_line, printable
from opsgate.pipeline.call import Call
from opsgate.safety.policy import LOCAL
from opsgate.tools.handler import Request
from opsgate.tools.plans import Plan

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
        """A reminder of what was asked. The plan says the rest."""
        caller = self._call.caller
        words = [f" {name}={value if isinstance(value, str) else dumps(value)}" for name, value in self._given.items()]
        arguments = one_line("".join(word for word in words if len(word) <= 100))
        who = "" if caller == LOCAL else f" (asked for by {caller.name})"
        return f"{self._request.action.full_name}{arguments}{who}"

    async def plans(self, plans: Sequence[Plan], errors: Mapping[str, OpsError]) -> str:
        lines = []
        for plan in plans:
            way_back = "can be undone" if plan.undo else "cannot be undone"
            lines.append(f"{f'On {plan.host}' if plan.host else 'Here'} ({effect_of(plan)}, {way_back}):")
            lines += [f"  {one_line(self.masked(effect, narrow=True))}" for effect in plan.effects]
            lines += [f"  Warning: {one_line(self.masked(warning))}" for warning in plan.warnings]
            if diff := await self._diff(plan):
                lines.append(printable(diff).rstrip("\n"))
        lines += [f"Not on {host}: {one_line(self.masked(error.message))}" for host, error in errors.items()]
        return "\n".join(lines)

    def masked(self, text: str, *, narrow: bool = False) -> str:
        spans = self._call.masker.spans(text, narrow=narrow)
        return hide(text, [(start, end) for start, end in spans if text[start:end] not in self._written])

    async def _diff(self, plan: Plan) -> str:
        parameters = self._request.action.parameters
        contents = [value for name, value in self._given.items() if name in parameters and parameters[name].is_content]
        if plan.question_diff and contents:
            return await plan.question_diff([*_texts(contents)])
        return await asyncio.to_thread(self.masked, plan.diff or "")


def effect_of(plan: Plan) -> Effect:
    return "destroy" if plan.destroys else "write"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)
