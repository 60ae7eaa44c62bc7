"""opsgate's own changes."""

from collections.abc import Collection
from datetime import datetime

from opsgate import Context
from opsgate_homelab.actions.scout.changes.results import SeenChange, bursts
from opsgate_homelab.system.formatting import clipped

MOST_APART = 4
BURST_SECONDS = 600


async def read_runs(context: Context, since: datetime, hosts: Collection[str]) -> list[SeenChange]:
    """Those on any of these hosts, and those on none, oldest first. Like runs that follow one another share a row."""
    alike: dict[tuple[str, ...], list[SeenChange]] = {}
    for run in reversed(await context.past_changes(since)):
        if run.hosts and not any(host in hosts for host in run.hosts):
            continue
        facts = f"{run.state}, by {run.caller}; job {run.id}" + (f"; undo {run.undo}" if run.undo else "")
        what = f"{_summary(run.title, run.effects)} [{facts}]".strip()
        row = SeenChange(host=",".join(run.hosts), at=run.at, kind="opsgate", subject=run.action, what=what)
        alike.setdefault((run.action, row.host, run.caller, run.state), []).append(row)
    rows = []
    for burst in (each for its in alike.values() for each in bursts(its, _seconds, BURST_SECONDS)):
        if len(burst) > MOST_APART:
            what = f"{len(burst)} runs, which gateway job list has; the last: {burst[-1].what}"
            rows.append(burst[-1].model_copy(update={"what": what, "count": len(burst)}))
        else:
            rows += burst
    return rows


def _summary(title: str, effects: list[str]) -> str:
    if title or not effects:
        return clipped(title, 120)
    return clipped(effects[0], 120) + (f", and {len(effects) - 1} more" if len(effects) > 1 else "")


def _seconds(row: SeenChange) -> float:
    return row.at.timestamp()
