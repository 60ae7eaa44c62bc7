"""Checks that only `host.doctor` makes, since a sound host often shows a little of each."""

from collections import Counter

from opsgate_homelab.health.findings import Checkup, HostCheck, NotChecked
from opsgate_homelab.logs.showing import LogMask
from opsgate_homelab.system.formatting import counted
from opsgate_homelab.system.processes import list_processes
from opsgate_homelab.system.scripts import ScriptOutput
from opsgate_homelab.system.systemd import hides_journal

MOST_ERRORS = 200
MANY_ZOMBIES = 20
MANY_BLOCKED = 10


async def _logs(checkup: Checkup, output: ScriptOutput) -> None:
    if hides_journal(output.text):
        raise NotChecked("no rights; the user must be in the group systemd-journal")
    if not output.ok or "No journal files" in output.text:
        raise NotChecked("no journal" if output.missing or output.ok else output.reason)
    if errors := Counter(
        line for line in LogMask(checkup.machine.context).lines(output.text) if not line.startswith("-- ")
    ):
        [(commonest, times)] = errors.most_common(1)
        amount = counted(errors.total(), "error line")
        if errors.total() >= MOST_ERRORS:
            amount = f"at least {amount}"
        evidence = f"{amount} in the last hour; {counted(times, 'time')}: {checkup.quote(commonest)}"
        name = checkup.machine.name
        checkup.add("info", "log_errors", name, evidence, "scout.logs.journal", priority="err", since="1h")


async def _processes(checkup: Checkup, _: ScriptOutput) -> None:
    processes = await list_processes(checkup.machine)
    signs = [
        ("Z", MANY_ZOMBIES, "zombies", "have ended, and no parent collects them"),
        ("D", MANY_BLOCKED, "blocked", "wait for a disk or a mount"),
    ]
    for state, many, kind, meaning in signs:
        found = [process for process in processes if process.state.startswith(state)]
        if len(found) >= many:
            evidence = f"{len(found)} processes {meaning}, such as {found[0].pid} {checkup.quote(found[0].command)}"
            checkup.add("warning", kind, checkup.machine.name, evidence, "scout.ps", sort="pid")


async def _network(checkup: Checkup, output: ScriptOutput) -> None:
    if not output.ok:
        raise NotChecked("no `ip` command" if output.missing else output.reason)
    needs = {"default": "default route", "nameserver": "name server"}
    if lacks := [need for word, need in needs.items() if not any(line.startswith(word) for line in output.lines)]:
        checkup.add("info", "network", checkup.machine.name, f"it has no {' and no '.join(lacks)}", "flux.host.network")


LOGS = HostCheck("logs", f"journalctl --system --priority=err --since=-1h --output=cat --lines={MOST_ERRORS}", _logs)
PROCESSES = HostCheck("processes", ":", _processes)
NETWORK = HostCheck("network", "ip route && { ip -6 route; grep -s ^nameserver /etc/resolv.conf; :; }", _network)
