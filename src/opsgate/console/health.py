"""The watcher's findings, and muting one."""

import json
import time

from starlette.responses import Response

from opsgate.background.watcher import SEVERITIES, headline
from opsgate.console.visits import Form, Visit, go_to, page
from opsgate.model.errors import InvalidInput, NotFound
from opsgate.pipeline.findings import LOOK_SECONDS

PER_PAGE = 20
MUTES = {"1 hour": 3600, "1 day": 86_400, "1 week": 7 * 86_400}


async def show_health(visit: Visit) -> Response:
    state, settings, number = visit.state, visit.services.config.file.watch, visit.page_number()
    last = await state.read(state.turns.last, "watch")
    watched, mutes = await state.read(state.watchlist.all), await state.read(state.watchlist.mutes)
    watched.sort(key=lambda each: (each.id in mutes, SEVERITIES.index(each.finding.severity), each.since, each.id))
    return await visit.page(
        "health.html",
        settings=settings,
        last=last,
        is_late=bool(last and settings and time.time() - last.at > 2 * settings.seconds + LOOK_SECONDS),
        notes=json.loads(last.detail) if last else [],
        rows=[(each, headline(each.finding)) for each in watched[(number - 1) * PER_PAGE : number * PER_PAGE]],
        number=number,
        has_more=len(watched) > number * PER_PAGE,
        mutes=mutes,
        choices=MUTES,
        host_count=len(visit.services.config.inventory.all),
    )


async def mute(visit: Visit, form: Form) -> Response:
    state, finding, seconds = visit.state, form.get("finding", ""), {**MUTES, "unmute": 0}.get(form.get("do", ""))
    if seconds is None:
        raise InvalidInput("Choose for how long to mute it.")
    if all(each.id != finding for each in await state.read(state.watchlist.all)):
        raise NotFound("That finding has cleared meanwhile.")
    await state.write(state.watchlist.mute, finding, seconds)
    return go_to("health")


ROUTES = [page("/health", show_health, mute)]
