from functools import partial

from opsgate import Context, HostInput, NotFound, Paged, Word, suggest
from opsgate_homelab.health.by_name import check_by_name
from opsgate_homelab.health.report import HealthReport, examine, report
from opsgate_homelab.health.runner import check_host
from opsgate_homelab.tools import scout


class TriageInput(HostInput, Paged):
    name: Word | None = None


@scout.read("triage", scope="fleet")
async def triage(context: Context, params: TriageInput) -> HealthReport:
    """What is wrong on all hosts, the worst first, each with evidence and the next call. Start here.

    It checks that hosts answer; containers, stacks and systemd units; certificates on published ports; stack files
    that were edited and not applied; backups; disks, mounts and ZFS pools; memory, the clock, half-configured packages,
    pending reboots and interrupted changes. What it could not check, it says. With `name`, it looks closely at that
    container, Compose project, Compose service or unit: it probes its ports, and shows its recent errors, its last log
    lines and its host's disks and memory.
    """
    if params.name is None:
        return await examine(context, params.host, check_host)
    hosts = context.hosts(params.host)
    known_names: set[str] = set()
    checkups, problems = await context.each(hosts, partial(check_by_name, name=params.name, known_names=known_names))
    word = params.name.lower()
    others = [each for each in await context.findings(params.host) if word in f"{each.subject} {each.evidence}".lower()]
    found = report(context, checkups.values(), problems, others)
    if found.details or others or not checkups:
        return found
    for gap in found.not_checked:
        context.note(gap.text())
    for problem in found.errors:
        context.note(f"{problem.host} was not searched: {problem.message}")
    raise NotFound(
        f"No container, stack or unit is named {params.name} on {', '.join(checkups)}.",
        suggest(params.name, known_names, 10) if known_names else "Without `name`, triage checks everything.",
    )
