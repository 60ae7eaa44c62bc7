"""Starting each schedule's run at its turn."""

import asyncio
import time
from datetime import datetime

from opsgate.background.own_calls import call_gateway
from opsgate.config.unattended import Schedule
from opsgate.model.errors import as_ops_error, log
from opsgate.pipeline.call import Services
from opsgate.safety.policy import SCHEDULE_PREFIX
from opsgate.state.store import State


def next_turn(state: State, schedule: Schedule) -> datetime | None:
    """It is in the past if one was missed. It blocks."""
    since = _last_turn(state, schedule)
    return _turn_after(schedule, time.time() if since is None else since)


def _turn_after(schedule: Schedule, since: float) -> datetime | None:
    return next(schedule.turns_after(since), None)


def _last_turn(state: State, schedule: Schedule) -> float | None:
    """None for one that is new or has other times now, and after a clock that was days ahead."""
    last = state.turns.last(schedule.caller.name)
    return last.at if last and last.detail == _times(schedule) and last.at < time.time() + 86_400 else None


def _times(schedule: Schedule) -> str:
    return f"{schedule.cron} {schedule.timezone or ''}".rstrip()


def _run_arguments(schedule: Schedule) -> dict[str, object]:
    steps = [step.model_dump() for step in schedule.steps]
    return {"action": "run", "title": schedule.name, "on_failure": schedule.on_failure, "steps": steps}


class Scheduler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._state = services.state
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._names: list[str] = []

    async def tick(self) -> None:
        state, schedules = self._state, self._services.config.file.schedules
        if (names := [schedule.caller.name for schedule in schedules]) != self._names:
            await state.write(state.turns.forget_others, SCHEDULE_PREFIX, names)
            self._names = names
        for schedule in schedules:
            name = schedule.caller.name
            if (last := await state.read(_last_turn, state, schedule)) is None:
                await state.write(state.turns.record, name, _times(schedule))
            elif (turn := await state.read(_turn_after, schedule, last)) and turn.timestamp() <= time.time():
                await self._take_turn(schedule, last)

    async def _take_turn(self, schedule: Schedule, last: float) -> None:
        """The turn is recorded first, so that a run which takes the gateway down is not repeated for ever."""
        state, name = self._state, schedule.caller.name
        earlier = [run for run in await state.read(state.runs.unended) if run.caller == name]
        if asking := [run.question or "" for run in earlier if run.state == "waiting" and not run.answered]:
            for question in asking:
                await state.write(state.approvals.withdraw, question, "expired")
            return  # the turn stays due, while a run that had begun comes to its end
        await state.write(state.turns.record, name, _times(schedule))
        if earlier or (name in self._calls and not self._calls[name].done()):
            log.warning("the schedule %s skips a turn, since its last run has not ended", schedule.name)
        else:
            self._calls[name] = asyncio.create_task(self._call(schedule, last))

    async def _call(self, schedule: Schedule, last: float) -> None:
        state, name, began = self._state, schedule.caller.name, time.time()

        def give_turn_back() -> None:
            if not state.runs.started_since(name, began, 1):
                state.turns.record(name, _times(schedule), last)

        try:
            await call_gateway(self._services, schedule.caller, _run_arguments(schedule), title=schedule.name)
        except asyncio.CancelledError:  # the gateway stopped while it planned
            await state.write(give_turn_back)
            raise
        except Exception as error:
            log.warning("the schedule %s could not start: %s", schedule.name, as_ops_error(error).message)
