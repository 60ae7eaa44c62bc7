"""Rebooting one host and seeing it back, for host.reboot and host.upgrade."""

import posixpath
import re
import time
from contextlib import suppress

from pydantic import Field

from opsgate import ConnectionLost, Failed, HostInput, HostResult, Machine, OpsError, TimedOut
from opsgate_homelab.actions.flux.host.workloads import Workload, Workloads, read_workloads
from opsgate_homelab.system.boots import boot_id, wait_until

LOCK = "packages and power"
RETURN_SECONDS = 900

# BusyBox has no `shutdown`, and the `reboot` of macOS and the BSDs does not stop services first.
_REBOOT = """if [ -d /run/systemd/system ]; then systemctl reboot
elif command -v shutdown >/dev/null; then shutdown -r now
else reboot; fi"""
_PACKAGE_MANAGER = re.compile(r"dpkg|apt|apt-get|rpm|dnf|dnf5|yum|zypper|pacman|apk")
_HYPERVISOR = re.compile(r"kvm|qemu-(system|kvm).*|VBoxHeadless|bhyve|com\.(docker\.virt|apple\.Virtualization).*")


class RebootInput(HostInput):
    wait_seconds: int = Field(120, ge=0, le=3600)


class Rebooted(HostResult):
    back_after_seconds: int | None = None
    running_again: int | None = None
    """How many of its units, containers and mounts."""
    not_running: list[Workload] = Field(default_factory=list)
    """What ran before the reboot, and does not now."""


async def reboot_warnings(machine: Machine) -> list[str]:
    workloads, programs = await read_workloads(machine), await _programs(machine)
    warnings = []
    if by_hand := [str(each) for each in workloads.running if each.kind != "mount" and not each.starts_at_boot]:
        warnings.append(f"Not set to start at boot, so a reboot may leave them stopped: {', '.join(by_hand)}.")
    if any(map(_HYPERVISOR.fullmatch, programs)):
        warnings.append("A reboot stops its virtual machines. If the gateway runs in one, it stops too.")
    return warnings


async def require_no_install(machine: Machine) -> None:
    if busy := sorted(filter(_PACKAGE_MANAGER.fullmatch, await _programs(machine))):
        raise Failed(
            f"{machine.name} was not rebooted: {busy[0]} is running there, and could leave packages half-installed.",
            "Repeat the call when it has ended. scout ps shows it.",
        )


async def reboot_and_wait(machine: Machine, wait_seconds: int) -> Rebooted:
    """Raises if the host does not come back, or something that is set to start at boot does not."""
    context = machine.context
    async with context.stoppable():
        await require_no_install(machine)
        before, old_boot = await read_workloads(machine), await boot_id(machine)
    await context.progress(f"Rebooting {machine.name}")
    began = time.monotonic()
    await _send_reboot(machine)
    async with context.stoppable():
        await _wait_for_new_boot(machine, old_boot)
        seconds = round(time.monotonic() - began)
        await context.progress(f"{machine.name} is back. Waiting for what ran there before")
        missing = await _wait_for_workloads(machine, before, wait_seconds)
    result = Rebooted(back_after_seconds=seconds, running_again=len(before.running) - len(missing), not_running=missing)
    if overdue := [str(each) for each in missing if each.starts_at_boot]:
        raise Failed(
            f"{machine.name} has rebooted, but what should start at boot has not: {', '.join(overdue)}.",
            f"Do not reboot it again: scout triage host={machine.name} looks for the cause.",
            result=result,
        )
    if missing:
        context.note("What was started by hand stays stopped: service.start, container.start or compose.up starts it.")
    return result


async def _programs(machine: Machine) -> set[str]:
    listed = await machine.shell("ps -A -o comm=", ok=None, repeatable=True)
    return {posixpath.basename(line.strip()) for line in listed.text.splitlines()}


async def _send_reboot(machine: Machine) -> None:
    """The host may go down before it answers, or kill the command on its way down."""
    with suppress(ConnectionLost, TimedOut):
        done = await machine.shell(_REBOOT, sudo=True, ok=None)
        if done.exit_code in (1, 126, 127) and (said := done.error_text.strip()):
            raise Failed(f"{machine.name} refused to reboot: {said}", "It runs on as it was.")


async def _wait_for_new_boot(machine: Machine, old_boot: str) -> None:
    async def has_new_boot() -> bool:
        return await boot_id(machine) != old_boot

    seconds = min(RETURN_SECONDS, machine.context.limits.job_timeout)
    last = await wait_until(has_new_boot, seconds)
    if isinstance(last, OpsError):
        raise TimedOut(
            f"{machine.name} went down, and is not back after {seconds:g} s. {last.message}",
            "It may be checking a disk or waiting for a passphrase: the user should look at its console.",
        )
    if not last:
        raise TimedOut(
            f"{machine.name} was told to reboot, and has not gone down after {seconds:g} s. It may still do so.",
            "`systemctl list-jobs` there shows what it waits for.",
        )


async def _wait_for_workloads(machine: Machine, before: Workloads, seconds: int) -> list[Workload]:
    missing: list[Workload] = []

    async def has_settled() -> bool:
        nonlocal missing
        state = await machine.shell("systemctl is-system-running", ok=None, repeatable=True)
        now = await read_workloads(machine, may_be_starting=True)
        missing = now.lacks(before)
        # Until the boot has ended, a unit may still start something that would not start by itself.
        if state.text.strip() in ("initializing", "starting"):
            return not missing
        return not any(each.starts_at_boot and each.name not in now.failed_units for each in missing)

    if isinstance(last := await wait_until(has_settled, seconds), OpsError):
        hint = "Do not reboot it again: flux host.status says whether it answers."
        raise Failed(f"{machine.name} has rebooted, but what runs there could not be read. {last.message}", hint)
    return missing
