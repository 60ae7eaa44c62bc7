"""Telling one boot of a host from the next, and a host from the machine that the gateway runs on."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from opsgate import Command, Failed, LocalExecutor, Machine, OpsError

POLL_SECONDS = 1

# Linux, macOS, and the BSDs.
_READ_BOOT_ID = """cat /proc/sys/kernel/random/boot_id 2>/dev/null ||
sysctl -n kern.bootsessionuuid 2>/dev/null || sysctl -n kern.boottime"""

# A Docker container has its host's boot id. LXC gives each container one of its own, and keeps it in this file.
_FIND_LXC_GUEST = 'grep -qsxF -- "$1" /proc/[0-9]*/root/dev/.lxc-boot-id && echo found; :'

_NAMES_FROM_INSIDE = ("host.docker.internal", "host.containers.internal", "host.orb.internal", "host.lima.internal")
"""How a container reaches its desktop machine. A virtual machine lies between them, so their boot ids differ."""


async def boot_id(machine: Machine) -> str:
    found = (await machine.shell(_READ_BOOT_ID, ok=None, repeatable=True)).text.strip()
    if not found:
        hint = "scout exec can reboot it, but does not wait for it."
        raise Failed(f"{machine.name} gives no boot id, so a reboot of it cannot be followed.", hint)
    return found


async def runs_the_gateway(machine: Machine) -> bool:
    """Whether rebooting this host would end the gateway. It needs root, unless the answer is plain without."""
    if machine.host.is_local or machine.host.address in _NAMES_FROM_INSIDE:
        return True
    own = await _own_boot_id()
    if await boot_id(machine) == own:
        return True
    return bool((await machine.shell(_FIND_LXC_GUEST, own, sudo=True, repeatable=True)).text)


async def wait_until(is_so: Callable[[], Awaitable[bool]], seconds: float) -> OpsError | bool:
    """Ask a host that may be down until it says yes. If it never does, this gives its last answer or error."""
    deadline = time.monotonic() + seconds
    while True:
        last: OpsError | bool
        try:
            last = await is_so()
        except OpsError as error:  # a host that is starting may refuse logins, or show the key of its boot loader
            last = error
        if last is True or time.monotonic() >= deadline:
            return last
        await asyncio.sleep(POLL_SECONDS)


async def _own_boot_id() -> str:
    executor = LocalExecutor()
    try:
        found = (await executor.run(Command(["sh", "-c", _READ_BOOT_ID]))).text.strip()
    finally:
        await executor.aclose()
    if not found:
        hint = "scout exec can reboot a host, without that check."
        raise Failed("The gateway's machine gives no boot id, so it cannot be told from other hosts.", hint)
    return found
