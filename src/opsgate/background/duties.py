"""The loops behind the watcher, the schedules and the runs of gateways that have gone."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from opsgate.background.adopting import Adopter
from opsgate.background.scheduler import Scheduler
from opsgate.background.watcher import Watcher
from opsgate.model.errors import as_ops_error, log
from opsgate.pipeline.call import Services
from opsgate.pipeline.stages import resume
from opsgate.state.locks import Claim
from opsgate.state.turns import Duty

TICK_SECONDS = 1
AFTER_FAILURE_SECONDS = 10

Tick = Callable[[], Awaitable[None]]


class Duties:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._adopter = Adopter(services)
        self._claims: dict[Duty, Claim] = {}
        self._loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        services = self._services
        services.answers.resume = partial(resume, services)
        ticks: list[Tick] = [
            services.refresh,
            self._adopter.apply_approved,
            self._adopter.see_to_the_rest,
            partial(self._in_one_process, "watch", Watcher(services).tick),
            partial(self._in_one_process, "schedules", Scheduler(services).tick),
        ]
        self._loops = [asyncio.create_task(_repeat(tick)) for tick in ticks]

    async def stop_starting(self) -> None:
        """What has started is the gateway's to end."""
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)

    async def aclose(self) -> None:
        await self._adopter.aclose()
        while self._claims:
            self._claims.popitem()[1].release()

    async def _in_one_process(self, duty: Duty, tick: Tick) -> None:
        state = self._services.state
        if not getattr(self._services.config.file, duty):
            if duty in self._claims:
                self._claims.pop(duty).release()
            return
        if duty not in self._claims and (claim := await state.read(state.turns.claim, duty)):
            self._claims[duty] = claim
        if duty in self._claims:
            await tick()


async def _repeat(tick: Tick) -> None:
    while True:
        try:
            await tick()
        except Exception as error:
            log.warning("work in the background failed, and is tried again: %s", as_ops_error(error).message)
            await asyncio.sleep(AFTER_FAILURE_SECONDS)
        await asyncio.sleep(TICK_SECONDS)
