"""Looking for faults, and telling the owner when one starts and when it clears."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from opsgate.model.errors import log
from opsgate.model.findings import Finding, Severity
from opsgate.output.rendering import one_line
from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call, Services
from opsgate.safety.policy import LOCAL
from opsgate.state.outbox import Message
from opsgate.state.watchlist import LOOKS_TO_CLEAR, Watched, id_of

SEVERITIES = get_args(Severity)
"""The worst first."""
MOST_LINES = 8
HEARTBEAT_SECONDS = 10


class Watcher:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._state = services.state

    async def tick(self) -> None:
        services, state = self._services, self._state
        settings, last = services.config.file.watch, await state.read(state.turns.last, "watch")
        if not settings or (last and abs(time.time() - last.at) < settings.seconds):
            return
        call = Call(services, LOCAL)
        # As a job, it keeps its links open through a change of the config.
        await services.jobs.run(call.job, self._look(call), None)
        if settings.heartbeat:
            await _beat(settings.heartbeat.get_secret_value())

    async def _look(self, call: Call) -> Reply:
        state, notifier = self._state, self._services.notifier
        hosts = {"", "local", *(host.name for host in call.config.inventory.all)}
        before = [each for each in await state.read(state.watchlist.all) if each.finding.host in hosts]
        standing = defaultdict[str, list[Finding]](list)
        for each in before:
            if each.is_confirmed:
                standing[each.source].append(each.finding)
        found = await self._services.findings.watch(call.context, standing)
        found = {source: call.masker.value([f for f in own if f.host in hosts]) for source, own in found.items()}
        watched, cleared = advance(before, found, time.time())
        muted = await state.read(state.watchlist.mutes)
        news = [each for each in watched if _is_news(each) and each.id not in muted]
        for each in news:
            each.told = each.finding.severity

        def write() -> None:
            state.watchlist.replace(watched)
            state.turns.record("watch", json.dumps(call.masker.value(list(call.context.notes))))
            if ended := [each.finding for each in cleared if each.told and each.id not in muted]:
                notifier.store(_about(ended, has_cleared=True))
            if news:
                notifier.store(_about([each.finding for each in news], has_cleared=False))

        await state.write(state.database.atomically, write)
        notifier.flush()
        return Reply()


def advance(
    before: Sequence[Watched], found: Mapping[str, Collection[Finding]], now: float
) -> tuple[list[Watched], list[Watched]]:
    """The list after one more look, and what has just cleared. All else on a dead host stays as it was."""
    seen = {id_of(finding): (finding, source) for source, own in found.items() for finding in own}
    dead = {finding.host for finding, _ in seen.values() if _is_dead_host(finding)}
    earlier = {each.id: each for each in before}
    watched, cleared = list[Watched](), list[Watched]()
    for id_, (finding, source) in seen.items():
        if finding.host not in dead or _is_dead_host(finding):
            old = earlier.pop(id_, Watched(finding, source, now))
            watched.append(replace(old, finding=finding, source=source, seen=old.seen + 1, missed=0))
    for each in filter(lambda each: each.is_confirmed, earlier.values()):
        if each.finding.host not in dead:
            each = replace(each, missed=each.missed + 1)
        (cleared if each.missed >= LOOKS_TO_CLEAR else watched).append(each)
    return watched, cleared


def _is_dead_host(finding: Finding) -> bool:
    return finding.kind == "unreachable" and finding.subject == finding.host


def _is_news(each: Watched) -> bool:
    """A finding that is only info never is, nor an interrupted run, which has had its message. A worse one is again."""
    is_worse = SEVERITIES.index(each.finding.severity) < SEVERITIES.index(each.told or "info")
    return each.is_confirmed and not each.missed and is_worse and each.finding.kind != "interrupted"


def headline(finding: Finding) -> str:
    """Without its evidence, which may quote a log."""
    if _is_dead_host(finding):
        return f"{finding.host} does not answer"
    where = f" on {finding.host}" if finding.host not in ("", finding.subject) else ""
    return one_line(f"{finding.subject[:60]}{where}: {finding.kind[:40].replace('_', ' ')}")


def _about(findings: Sequence[Finding], *, has_cleared: bool) -> Message:
    findings = sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
    if has_cleared:
        lines = [f"{f.host} answers again" if _is_dead_host(f) else f"Cleared: {headline(f)}" for f in findings]
    else:
        lines = [f"{finding.severity.capitalize()}: {headline(finding)}" for finding in findings]
    title = lines[0] if len(lines) == 1 else f"{len(lines)} {'faults have cleared' if has_cleared else 'new faults'}"
    more = [f"and {len(lines) - MOST_LINES} more"] if len(lines) > MOST_LINES else []
    body = "\n".join([*lines[:MOST_LINES], *more])
    is_critical = findings[0].severity == "critical"
    return Message(title, body, "health", "success" if has_cleared else "failure" if is_critical else "warning")


async def _beat(url: str) -> None:
    def fetch() -> None:
        import httpx2

        try:
            with httpx2.stream("GET", url, timeout=HEARTBEAT_SECONDS, follow_redirects=True) as response:
                if not response.is_success:
                    log.warning("watch.heartbeat answered %d", response.status_code)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            log.warning("watch.heartbeat was not reached: %s", type(error).__name__)

    await asyncio.to_thread(fetch)
