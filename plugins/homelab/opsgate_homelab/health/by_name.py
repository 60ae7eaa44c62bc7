"""Triage by name: a close look at one container, stack or unit, and at its host's disks and memory."""

from collections.abc import Awaitable
from typing import Any

from opsgate import Machine, together
from opsgate_homelab.health import fstab, storage, system
from opsgate_homelab.health.findings import Checkup
from opsgate_homelab.health.named_containers import examine_containers, select_containers
from opsgate_homelab.health.named_unit import examine_unit, unit_named
from opsgate_homelab.health.ports import READ_LISTENERS
from opsgate_homelab.health.runner import ask_host, judge_outputs, list_containers
from opsgate_homelab.system.scripts import run_script


async def check_by_name(machine: Machine, name: str, known_names: set[str]) -> Checkup:
    """The checkup has `details` only if the host has something called `name`, in whatever case.

    The names of the host's containers and stacks are added to `known_names`, for suggestions.
    """
    checkup = Checkup(machine)
    first_reads: list[Awaitable[Any]] = [
        ask_host(checkup, [storage.DISKS, fstab.FSTAB, system.MEMORY]),
        run_script(machine, READ_LISTENERS),
        list_containers(checkup, "containers"),
        unit_named(checkup, name),
    ]
    outputs, listeners, listed, unit = await together(first_reads)
    looks: list[Awaitable[None]] = []
    if listed:
        engine, rows = listed
        if chosen := select_containers(rows, name, known_names):
            looks.append(examine_containers(checkup, engine, chosen, rows, listeners))
    if unit:
        looks.append(examine_unit(checkup, unit, listeners))
    if looks:
        await together([*looks, judge_outputs(checkup, outputs)])
    return checkup
