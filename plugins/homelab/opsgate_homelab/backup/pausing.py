"""Keeping a stack stopped while its data is read, so that it runs again afterwards whatever fails."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Self

from opsgate import Failed, OpsError, Unreachable
from opsgate_homelab.backup.safety_net import SafetyNet
from opsgate_homelab.compose import activity, labels
from opsgate_homelab.compose.neighbours import cut_off_warnings, uses_network_of
from opsgate_homelab.compose.stack import Stack
from opsgate_homelab.docker.models import ContainerSummary

# The engine may still be stopping a container, and a start would then do nothing.
_START_AGAIN = r"""
"$docker" stop "$@"
for id do
  "$docker" start "$id"
  waited=0
  while [ $waited -lt 120 ] && [ "$("$docker" inspect -f '{{.State.Health.Status}}' "$id")" = starting ]; do
    sleep 1; waited=$((waited + 1))
  done
done
"""


class Pause:
    """`async with` stops what runs, and starts it again unless `stay` was called. Or else the host does."""

    def __init__(self, stack: Stack, others: Sequence[ContainerSummary] = ()) -> None:
        """Raises what can already be seen to fail. Those of `others` that would lose their network are restarted."""
        self._stack = stack
        self._engine = stack.engine
        if odd := [
            c for c in stack.all_containers if c.state == "paused" or (labels.is_one_off(c) and labels.is_up(c))
        ]:
            what = "is paused" if odd[0].state == "paused" else "comes from `compose run`, and would not start again"
            raise Failed(f"{odd[0].name} {what}.", "Resume it, stop it, or let it end first.")
        self.containers = [c for group in labels.in_start_order(stack.containers) for c in group if labels.is_up(c)]
        self.guests = [o for o in others if labels.is_up(o) and any(uses_network_of(o, c) for c in self.containers)]
        ids = shlex.join(container.id for container in (*self.containers, *self.guests))
        self._net = SafetyNet(self._engine, f"set -- {ids}{_START_AGAIN}")
        self._is_armed = False
        self._stopped_at: dict[str, str] = {}
        self.starts_again = True

    @property
    def names(self) -> str:
        return activity.names(self.containers)

    @property
    def acts_as(self) -> list[str]:
        stopping = ["flux.compose.stop", "flux.container.stop"] if self.containers else []
        return [*stopping, *(["flux.container.restart"] if self.guests else [])]

    def cut_off(self, others: Sequence[ContainerSummary]) -> list[str]:
        """Warnings, for a change after which these containers may be others."""
        return cut_off_warnings(self.containers, list(filter(labels.is_up, others)))

    async def __aenter__(self) -> Self:
        if self.containers:
            await self._net.arm()
            self._is_armed = True
        try:
            await activity.stop_in_order(self._engine, self.containers)
            self._stopped_at = await self._last_starts()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def require_undisturbed(self) -> None:
        if await self._last_starts() != self._stopped_at:
            raise self._disturbed()

    async def stay(self) -> None:
        """From here on, nothing starts these containers, unless `starts_again` is set anew."""
        has_fired = self._is_armed and not await self._net.disarm()
        self._is_armed = False
        if has_fired:
            raise self._disturbed()
        await self.require_undisturbed()
        self.starts_again = False

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            said = await self._start_again() if self.starts_again and self.containers else ""
        except OpsError as failure:
            if not isinstance(error, OpsError):
                raise Failed(f"{self._stack.name} did not start again: {failure.message}", failure.hint) from failure
            said = f"{self._stack.name} did not start again: {failure.message}"
            if isinstance(failure, Unreachable) and self._is_armed:
                said = f"The host starts {self._stack.name} again by itself."
        finally:
            await self._net.leave()
        if isinstance(error, OpsError) and said:
            error.message = f"{error.message.removesuffix('.')}. {said}"

    async def _start_again(self) -> str:
        try:
            await activity.start_in_order(self._engine, self.containers, regardless=True)
            await activity.stop_in_order(self._engine, self.guests)
            await activity.start_in_order(self._engine, self.guests, regardless=True)
        except Failed:  # the host would do no better, and might later undo a stop that was meant
            await self._disarm()
            raise
        await self._disarm()
        return f"{self._stack.name} runs again on {self._stack.machine.name}."

    async def _disarm(self) -> None:
        if self._is_armed:
            with suppress(OpsError):  # at worst, the host restarts them once more
                await self._net.disarm()

    async def _last_starts(self) -> dict[str, str]:
        """A container that runs counts as one that was started."""
        rows = (await self._stack.reread()).all_containers
        now = await self._engine.inspect_all([row.id for row in rows])
        if any(container.state.running for container in now):
            raise self._disturbed()
        return {container.id: container.state.started_at for container in now}

    def _disturbed(self) -> Failed:
        return Failed(f"{self._stack.name} was started while its data was being read.", "Repeat the call.")
