"""When the owner is told of a waiting plan or an ended run, and in what words."""

import json
from collections.abc import Callable, Sequence

from opsgate.model.errors import log
from opsgate.model.rates import RateLimit
from opsgate.pipeline.notifying import Notifier
from opsgate.pipeline.recall import Part
from opsgate.safety.policy import LOCAL, SCHEDULE_PREFIX, is_own
from opsgate.state.outbox import Message
from opsgate.state.questions import Asked
from opsgate.state.runs import RunRecord
from opsgate.state.store import State

PLANS_A_MINUTE = 10
"""An agent in a loop must not flood a phone. The rest are in the inbox."""
COLLECT_SECONDS = 15
"""An agent that polls has this long to take a result or a question, before nobody is thought to wait for it."""
MOST_NAMES = 6

_ENDS = {"done": "Done", "failed": "Failed", "interrupted": "Interrupted", "cancelled": "Stopped"}
_PARTS = {"went_back": "Failed, and back as before", "failed": "Failed", "done": "Done"}


class Notices:
    def __init__(self, state: State, notifier: Notifier) -> None:
        self._state = state
        self._notifier = notifier
        self._plans = RateLimit(PLANS_A_MINUTE)

    def plan_waits(self, question: str, unless_shown: Callable[[], bool] | None = None) -> None:
        """However often this is called, and by whichever process, one message goes out.

        With `unless_shown`, the agent first has some time to put it to a person.
        """
        if self._notifier.urls:
            self._notifier.start(self._tell_of_plan(question, unless_shown))

    def run_ended(self, run: str, parts: Sequence[Part] = ()) -> None:
        """Its request had gone by then."""
        if self._notifier.urls:
            self._notifier.start(self._tell_of_run(run, parts))

    async def _tell_of_plan(self, question: str, unless_shown: Callable[[], bool] | None) -> None:
        state = self._state
        if unless_shown:
            await self._notifier.pause(COLLECT_SECONDS)
            if unless_shown():
                return
        await state.write(self._store_plan, question)
        self._notifier.flush()

    def _store_plan(self, question: str) -> None:
        asked, about = self._state.questions.get(question), f"plan {question}"
        if not (asked and asked.expires) or self._state.outbox.has(about):
            return
        if is_own(asked.caller) or not self._plans.take():
            self._notifier.store(_about_plan(asked, has_link=bool(self._notifier.link(""))), about)
        else:
            log.warning("no message for the plan %s: over %d a minute", question, PLANS_A_MINUTE)

    async def _tell_of_run(self, id_: str, parts: Sequence[Part]) -> None:
        state = self._state
        run = await state.write(state.runs.get, id_)  # behind its end, which may still be queued
        if run and not is_own(run.caller):
            await self._notifier.pause(COLLECT_SECONDS)
            run = await state.read(state.runs.get, id_)
        if run and _is_news(run):
            written = "" if is_own(run.caller) else json.dumps(await state.read(state.runs.request, id_))
            await self._notifier.send(_about_run(run, parts, written.lower()), f"run {id_}")


def _is_news(run: RunRecord) -> bool:
    """Whoever cancelled a run knows of that."""
    is_asked_for = run.action == "gateway.job.cancel" or (run.state == "cancelled" and run.stop_requests)
    return run.state in _ENDS and not run.delivered and not is_asked_for


def _about_plan(asked: Asked, *, has_link: bool) -> Message:
    actions = [step.action for step in asked.sheet.steps] or [asked.action]
    lines = [_what(actions, asked.hosts, asked.caller)]
    if not all(can_undo := [plan.can_undo for plan in asked.sheet.all_plans()]):
        lines.append(f"{'Part of it' if any(can_undo) else 'It'} cannot be undone.")
    if not has_link:
        lines.append(f"To read it, run: opsgate approve {asked.id}")
    title = f"Approval needed: {_name(asked.caller, asked.action)}"
    return Message(title, "\n".join(lines), f"plans/{asked.id}", question=asked.id)


def _about_run(run: RunRecord, parts: Sequence[Part], written: str) -> Message:
    """A name that the caller wrote is left out."""
    lines = [_what(run.actions, run.hosts, run.caller)]
    for end, words in _PARTS.items():
        names = [
            part.host if json.dumps(part.subject.lower())[1:-1] in written else f"{part.subject} on {part.host}"
            for part in parts
            if part.end == end and part.host
        ]
        if names and (end == "went_back" or len({(part.host, part.subject) for part in parts}) > 1):
            lines.append(f"{words}: {_listed(names)}.")
    title = f"{_ENDS[run.state]}: {_name(run.caller, run.action)}"
    return Message(title, "\n".join(lines), f"runs/{run.id}", "success" if run.state == "done" else "failure")


def _name(caller: str, action: str) -> str:
    return caller.removeprefix(SCHEDULE_PREFIX) if caller.startswith(SCHEDULE_PREFIX) else action


def _what(actions: Sequence[str], hosts: Sequence[str], caller: str) -> str:
    where = f" on {_listed(hosts)}" if hosts else ""
    return f"{_listed(actions)}{where}{'' if is_own(caller) or caller == LOCAL.name else f', for {caller}'}."


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:MOST_NAMES]) + (f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else "")
