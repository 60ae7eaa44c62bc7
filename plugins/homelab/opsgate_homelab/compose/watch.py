"""Watching new containers until each is known to be healthy, failed or still starting."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from opsgate import Unreachable
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import Container

POLL_SECONDS = 0.5
RECONNECT_SECONDS = 30
MOST_RESTARTS = 2
"""How often a container with a health check may restart. It may well end once or twice while its database starts."""


@dataclass(frozen=True)
class WatchTimeouts:
    health: float
    """Seconds for a health check to pass."""
    steady: float
    """Seconds for which a container without one must stay up."""


ROLLBACK_TIMEOUTS = WatchTimeouts(health=30, steady=2)
"""What has run here before is watched only briefly."""

OnFailure = Literal["rollback", "keep"] | None


@dataclass(frozen=True)
class Verdict:
    kind: Literal["good", "starting", "bad"]
    description: str


def worst_of(verdicts: Mapping[str, Verdict], names: Mapping[str, str]) -> dict[str, Verdict]:
    """For each member, the worst verdict on any of its containers."""
    worst_last = sorted(verdicts.items(), key=lambda item: ("good", "starting", "bad").index(item[1].kind))
    return {names[id_]: verdict for id_, verdict in worst_last}


def judge(
    container: Container, may_end: bool, elapsed: float, timeouts: WatchTimeouts, mask: Callable[[str], str] = str
) -> Verdict | None:
    """The verdict on a container, or None while it is too early to say."""
    state, restarts = container.state, container.restart_count
    health = state.health.status
    if state.status == "created":
        return Verdict("bad", f"did not start: {state.error}".removesuffix(": "))
    if state.status not in ("running", "restarting"):
        if may_end and state.status == "exited" and state.exit_code == 0:
            return Verdict("good", "finished")
        how = "ran out of memory" if state.oom_killed else f"{state.status} with code {state.exit_code}"
        return Verdict("bad", how)
    if state.status == "running" and health == "healthy":
        return Verdict("good", "healthy")
    if state.status == "running" and health == "unhealthy":
        said = " ".join(mask(state.health.log[-1].output).split())[:200] if state.health.log else ""
        return Verdict("bad", f"unhealthy: {said}".removesuffix(": "))
    is_late = elapsed >= (timeouts.health if health else timeouts.steady)
    if (restarts or state.status == "restarting") and (not health or is_late or restarts > MOST_RESTARTS):
        return Verdict("bad", "ended and was restarted")
    if not is_late:
        return None
    return Verdict("starting", "still starting") if health else Verdict("good", f"up for {timeouts.steady:g} s")


async def watch(
    engine: Engine, names: Mapping[str, str], may_end: Collection[str], timeouts: WatchTimeouts
) -> dict[str, Verdict]:
    """Poll until every container has a verdict. `names` maps their ids to their members.

    A lost connection is retried for `RECONNECT_SECONDS`.
    """
    start = answered = time.monotonic()
    await engine.machine.context.progress(f"Watching {', '.join(dict.fromkeys(names.values()))}")
    while True:
        elapsed = time.monotonic() - start
        try:
            found = {container.id: container for container in await engine.inspect_all(list(names))}
        except Unreachable:
            if time.monotonic() - answered > RECONNECT_SECONDS:
                raise
        else:
            answered = time.monotonic()
            mask = engine.machine.context.mask
            verdicts = {
                id_: judge(found[id_], name in may_end, elapsed, timeouts, mask)
                if id_ in found
                else Verdict("bad", "gone")
                for id_, name in names.items()
            }
            if all(verdicts.values()):
                return {id_: verdict for id_, verdict in verdicts.items() if verdict}
        await asyncio.sleep(POLL_SECONDS)
