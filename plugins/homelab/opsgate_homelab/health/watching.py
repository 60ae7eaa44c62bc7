"""Triage's checks, for the watcher. What could not be looked at is not taken to have cleared."""

from collections.abc import Sequence

from opsgate import Context, Finding, Host, NextCall
from opsgate_homelab.health.findings import Checkup
from opsgate_homelab.health.report import UnreachableProblem, report
from opsgate_homelab.health.runner import check_host

_OF_THE_LOOK_ITSELF = {"unreachable", "not_checked", "stalled"}
_NEED_THE_ENGINE = {
    *("crash_loop", "restarts", "unhealthy", "oom_killed", "container_failed", "certificate"),
    *("stack_partial", "stack_unapplied", "backup_failed", "backup_overdue"),
}


async def look(context: Context, hosts: Sequence[Host], standing: Sequence[Finding]) -> list[Finding]:
    checkups, problems = await context.each(hosts, check_host)
    found = report(context, checkups.values(), problems)
    unchecked = [
        Finding(
            host=problem.host or "",
            severity="warning",
            kind="not_checked",
            subject=problem.host or "",
            evidence=f"{problem.message} {problem.hint}".strip(),
            next=NextCall.of("flux.host.status", host=problem.host or ""),
        )
        for problem in found.errors
        if not isinstance(problem, UnreachableProblem)
    ]
    hidden = [finding for finding in standing if _is_out_of_sight(finding, checkups.get(finding.host))]
    return [*hidden, *found.items, *unchecked]


def _is_out_of_sight(finding: Finding, checkup: Checkup | None) -> bool:
    if checkup is None:
        return True
    if finding.kind in _OF_THE_LOOK_ITSELF:
        return False
    has_stalled = any(each.kind == "stalled" for each in checkup.findings)
    return has_stalled or ("containers" in checkup.skipped and finding.kind in _NEED_THE_ENGINE)
