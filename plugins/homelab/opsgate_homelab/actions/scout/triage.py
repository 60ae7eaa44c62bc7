from functools import partial

from opsgate import Context, HostInput, NotFound, Paged, Word, suggest
from opsgate_homelab.health.report import Report, report
from opsgate_homelab.health.subject import examine
from opsgate_homelab.health.survey import survey
from opsgate_homelab.tools import scout


class Triage(HostInput, Paged):
    name: Word | None = None


@scout.read("triage", scope="fleet")
async def triage(context: Context, params: Triage) -> Report:
    """What is wrong on all hosts, the worst first, each with evidence and the next call. Start here.

    It checks that hosts answer; containers, stacks and systemd units; disks, mounts and ZFS pools; memory, the
    clock and pending reboots. What it could not check, it says. With `name`, it looks closely at that container,
    Compose project, Compose service or unit, with its last log lines and its host's disks and memory.
    """
    hosts = context.hosts(params.host)
    if params.name is None:
        checkups, problems = await context.each(hosts, partial(survey, groups=["containers", "services", "resources"]))
        return report(context, checkups.values(), problems)
    others: set[str] = set()
    checkups, problems = await context.each(hosts, partial(examine, name=params.name, others=others))
    found = report(context, checkups.values(), problems)
    if found.details or not checkups:
        return found
    for gap in found.not_checked:
        context.note(gap.text())
    for problem in found.errors:
        context.note(f"{problem.host} was not searched: {problem.message}")
    raise NotFound(
        f"No container, stack or unit is named {params.name} on {', '.join(checkups)}.",
        suggest(params.name, others, 10) if others else "Without `name`, triage checks everything.",
    )
