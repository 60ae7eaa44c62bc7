from functools import partial

from opsgate import Denied, Machine, Plan
from opsgate_homelab.actions.flux.host.rebooting import (
    LOCK,
    RebootInput,
    reboot_and_wait,
    reboot_warnings,
    require_no_install,
)
from opsgate_homelab.system.boots import boot_id, runs_the_gateway
from opsgate_homelab.tools import flux


@flux.change("host", "reboot", destroys=True)
async def reboot(machine: Machine, params: RebootInput) -> Plan:
    """Reboot hosts in turn, wait until each is back, and report what ran before and does not now.

    Units, containers and mounts get `wait_seconds` to start. If one that is set to start at boot does not, that is a
    failure, and later hosts are left alone. It needs sudo, and refuses the gateway's own machine.
    """
    if await runs_the_gateway(machine):
        raise Denied(
            f"{machine.name} is the machine that the gateway runs on, so nothing would be left to see it come back.",
            "The user can reboot it by hand.",
        )
    await machine.read_ahead(require_no_install(machine), boot_id(machine))
    await require_no_install(machine)
    return Plan(
        [f"reboot {machine.name}, and wait until it is back"],
        partial(reboot_and_wait, machine, params.wait_seconds),
        basis=["reboot", await boot_id(machine)],
        locks=[LOCK],
        warnings=await reboot_warnings(machine),
        in_turn=True,
    )
