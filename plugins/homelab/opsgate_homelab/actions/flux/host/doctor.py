from functools import partial
from typing import get_args

from opsgate import Context, HostInput, Paged
from opsgate_homelab.health.report import Report, report
from opsgate_homelab.health.survey import Group, survey
from opsgate_homelab.tools import flux


class Doctor(HostInput, Paged):
    checks: list[Group] | None = None


@flux.read("host", "doctor", scope="fleet")
async def doctor(context: Context, params: Doctor) -> Report:
    """The checks of scout triage, and also journal errors, stuck processes and network set-up.

    `checks` picks some of them. `resources` covers disks, mounts, ZFS pools, memory, the clock and a pending reboot,
    and `docker` only whether the engine answers.
    """
    work = partial(survey, groups=params.checks or get_args(Group))
    checkups, problems = await context.each(context.hosts(params.host), work)
    return report(context, checkups.values(), problems)
