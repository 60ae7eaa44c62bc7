from functools import partial
from typing import get_args

from opsgate import Context, HostInput, Paged
from opsgate_homelab.health.report import HealthReport, examine, report
from opsgate_homelab.health.runner import CheckGroup, check_host
from opsgate_homelab.tools import flux


class DoctorInput(HostInput, Paged):
    checks: list[CheckGroup] | None = None


@flux.read("host", "doctor", scope="fleet")
async def doctor(context: Context, params: DoctorInput) -> HealthReport:
    """The checks of scout triage, and also journal errors, stuck processes and network set-up.

    `checks` picks some of them. `resources` covers disks, mounts, ZFS pools, memory, the clock and a pending reboot,
    and `docker` only whether the engine answers.
    """
    work = partial(check_host, groups=params.checks or get_args(CheckGroup))
    if not params.checks:
        return await examine(context, params.host, work)
    checkups, problems = await context.each(context.hosts(params.host), work)
    return report(context, checkups.values(), problems)
