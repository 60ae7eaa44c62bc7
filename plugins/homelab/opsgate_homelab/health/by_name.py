"""Triage by name: a close look at one container, stack or unit, and at its host's disks and memory."""

from contextlib import suppress

from opsgate import Machine, MissingProgram, NotFound, together
from opsgate_homelab.compose.secrets import conceal_containers
from opsgate_homelab.docker.client import Engine, engine_of
from opsgate_homelab.docker.models import PROJECT_LABEL, Container, ContainerSummary
from opsgate_homelab.health import storage, system
from opsgate_homelab.health.containers import age, check_containers, last_lines, restart_policy
from opsgate_homelab.health.findings import Checkup, Detail, NotChecked
from opsgate_homelab.health.runner import checking, checking_engine, run_checks
from opsgate_homelab.logs.showing import LogMask
from opsgate_homelab.system.formatting import clipped, counted, format_duration
from opsgate_homelab.system.systemd import find_unit, is_unit_name, with_log

LOG_LINES = 15
MOST_IN_A_STACK = 3
SHORT_ID = 12


async def check_by_name(machine: Machine, name: str, known_names: set[str]) -> Checkup:
    """The checkup has `details` only if the host has something called `name`.

    The names of the host's containers and stacks are added to `known_names`, for suggestions.
    """
    checkup = Checkup(machine)
    await together(
        [run_checks(checkup, []), _examine_in_docker(checkup, name, known_names), _examine_in_systemd(checkup, name)]
    )
    if checkup.details:
        await run_checks(checkup, [storage.DISKS, system.MEMORY])
    return checkup


async def _examine_in_docker(checkup: Checkup, name: str, known_names: set[str]) -> None:
    async with checking_engine(checkup, "containers"):
        engine = await engine_of(checkup.machine)
        rows = await engine.containers()
        for row in rows:
            known_names.update(filter(None, [row.name, row.labels.get(PROJECT_LABEL)]))
        stack = [row for row in rows if row.labels.get(PROJECT_LABEL) == name]
        named = [row for row in rows if row.name == name or (len(name) >= SHORT_ID and row.id.startswith(name))]
        if not (stack or named):
            named = [row for row in rows if row.labels.get("com.docker.compose.service") == name]
        chosen = [*stack, *(row for row in named if row not in stack)]
        await conceal_containers(engine, chosen, rows)
        faulty = await check_containers(checkup, engine, chosen, rows)
        if stack:
            facts = [f"{row.name}: {row.status}" for row in stack]
            checkup.details.append(Detail(host=checkup.machine.name, kind="stack", name=name, facts=facts, log=[]))
        wanted = dict.fromkeys([*(row.id for row in named), *(each.id for each in faulty[:MOST_IN_A_STACK])])
        by_id = {row.id: row for row in rows}
        for container in await engine.inspect_all(list(wanted)):
            await _describe(checkup, engine, container, by_id[container.id], LOG_LINES // min(len(wanted), 3))


async def _describe(checkup: Checkup, engine: Engine, container: Container, row: ContainerSummary, lines: int) -> None:
    state = container.state
    facts = [
        f"{row.status}; image {container.config.image}; created {format_duration(age(container.created))} ago",
        f"restart policy {restart_policy(container)}, {counted(container.restart_count, 'restart')}",
    ]
    if state.status == "exited" and not any(finding.subject == container.name for finding in checkup.findings):
        facts.append("it was stopped on purpose, ran to its end, or ended over a week ago")
    if state.oom_killed:
        facts.append("the kernel killed a process in it for lack of memory")
    if limit := container.raw.get("HostConfig", {}).get("Memory"):
        facts.append(f"memory limit {limit // 2**20} MiB")
    if state.health.log:
        test = " ".join((container.raw["Config"].get("Healthcheck") or {}).get("Test", [])[1:])
        probe = state.health.log[-1]
        facts.append(f"health check {checkup.quote(test)} last exited {probe.exit_code}: {checkup.quote(probe.output)}")
    if ports := {f"{port.public_port}->{port.private_port}/{port.type}" for port in row.ports if port.public_port}:
        facts.append(f"ports {clipped(', '.join(sorted(ports)))}")
    if container.mounts:
        mounts = (f"{each.name or each.source}:{each.destination}" for each in container.mounts)
        facts.append(f"mounts {clipped(', '.join(mounts), 400)}")
    log = [clipped(line) for line in await last_lines(engine, container.id, lines)]
    host = checkup.machine.name
    checkup.details.append(Detail(host=host, kind="container", name=container.name, facts=facts, log=log))


async def _examine_in_systemd(checkup: Checkup, name: str) -> None:
    if not is_unit_name(name):
        return
    async with checking(checkup, "units"):
        with suppress(NotFound):
            try:
                unit = await with_log(checkup.machine, await find_unit(checkup.machine, name), LOG_LINES)
            except MissingProgram:
                raise NotChecked("no systemd") from None
            system.judge_unit(checkup, unit)
            since = f" since {unit.since:%Y-%m-%d %H:%M:%S} UTC" if unit.since else ""
            facts = [f"{unit.state}{since}; {unit.startup}; {counted(unit.restarts or 0, 'restart')}", unit.path]
            if unit.triggered_by:
                facts.append(f"started by {', '.join(unit.triggered_by)}")
            if unit.condition_failed:
                facts.append("a Condition in its file is not met")
            if unit.file_changed:
                facts.append("its file has changed since systemd read it")
            log = [clipped(line) for line in LogMask(checkup.machine.context).lines(unit.log)]
            checkup.details.append(Detail(host=checkup.machine.name, kind="unit", name=unit.unit, facts=facts, log=log))
