"""doctor's checks of the console, messages, the watcher and schedules."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import httpx2

from opsgate.background.scheduler import next_turn
from opsgate.config.load import Config
from opsgate.config.unattended import ConsoleSettings, Schedule
from opsgate.console.guards import STATE_HEADER, state_mark
from opsgate.gateway import Gateway
from opsgate.model.errors import OpsError
from opsgate.model.tasks import together
from opsgate.pipeline.call import Call
from opsgate.pipeline.notifying import deliver, is_known
from opsgate.pipeline.stages import Stages
from opsgate.state.outbox import Message
from opsgate.state.turns import Duty
from opsgate.tools.plugins import Check

START = "Start `opsgate serve --http` or `opsgate console` with this config"
TEST = Message("A test from opsgate", "Messages reach you here.", "")


async def unattended_checks(gateway: Gateway, send_test: bool) -> list[Check]:
    config, file = gateway.config, gateway.config.file
    checks = []
    if file.console:
        checks += [await asyncio.to_thread(_reach, config, file.console), *exposure(config, file.console)]
    link = gateway.services.notifier.link("")
    for number, url in enumerate(gateway.services.notifier.urls):
        checks.append(await asyncio.to_thread(_service, f"notify[{number}]", url, link, send_test))
    if not file.notify and (send_test or file.watch or file.schedules):
        fix = "Add an Apprise URL under `notify`."
        checks.append(
            Check(name="notify", status="failed" if send_test else "warning", detail="it is not set", fix=fix)
        )
    if file.watch:
        checks.append(await _duty(gateway, "watch", f"it looks every {file.watch.every}"))
    if file.schedules:
        checks.append(await _duty(gateway, "schedules", "a process starts them"))
    return [*checks, *await together(_schedule(gateway, schedule) for schedule in file.schedules)]


def _reach(config: Config, console: ConsoleSettings) -> Check:
    url, check = console.link(""), partial(Check, name="console")
    try:
        response = httpx2.head(url, timeout=5, trust_env=False)
    except httpx2.HTTPError as error:
        fix = f"{START}, on an address that console.url leads to. If only your phone can reach that name, ignore this."
        return check(status="failed", detail=f"{url} gives no answer: {error or 'it timed out'}", fix=fix)
    if response.headers.get(STATE_HEADER) != state_mark(config):
        what = "a console on another state folder" if STATE_HEADER in response.headers else "something else"
        fix = f"Correct console.url, or have the proxy pass /console on. {START}."
        return check(status="failed", detail=f"{url} answers {response.status_code}, and is {what}", fix=fix)
    if response.status_code == 421:
        fix = "Have the proxy pass the Host header on, or add the one that it sends to http.allowed_hosts."
        return check(status="failed", detail=f"{url} is reached under a Host that is not allowed", fix=fix)
    return check(status="ok", detail=url)


def exposure(config: Config, console: ConsoleSettings) -> list[Check]:
    name, warning = urlsplit(console.url).hostname or "", partial(Check, name="console", status="warning")
    address = None
    with suppress(ValueError):
        address = ipaddress.ip_address(name)
    if name == "localhost" or (address and address.is_loopback):
        return [warning(detail=f"a phone cannot reach {name}", fix="Set console.url to a name that it can.")]
    checks = []
    if console.url.startswith("http:"):
        fix = "Use a TLS proxy or Tailscale, unless you trust all on that network."
        checks.append(warning(detail="sign-ins cross the network unencrypted", fix=fix))
    if address or _is_shared(config, name):
        detail = f"other services may share {name}, and a browser sends its sign-in to every port there"
        checks.append(warning(detail=detail, fix="Give the console a host name of its own."))
    return checks


def _is_shared(config: Config, name: str) -> bool:
    """Whether it is a machine's own name, or one that the config uses for something else."""
    file = config.file
    urls = [url.get_secret_value() for url in (*file.notify, file.watch and file.watch.heartbeat) if url]
    urls += [str(upstream.url) for upstream in file.upstreams.values() if upstream.url]
    machines = {socket.gethostname(), *(word for host in config.inventory.all for word in (host.name, host.address))}
    is_a_machine = bool({name, name.partition(".")[0]} & {machine.lower() for machine in machines if machine})
    return is_a_machine or any(urlsplit(url).hostname == name for url in urls)


def _service(name: str, url: str, link: str, send_test: bool) -> Check:
    service = url.partition(":")[0]
    if not is_known(url):
        fix = "Check it against Apprise's page for that service."
        return Check(name=name, status="failed", detail=f"Apprise cannot use this {service} URL", fix=fix)
    if not send_test:
        return Check(name=name, status="ok", detail=f"{service}; `opsgate doctor --notify` sends a test")
    if deliver(url, TEST, link):
        return Check(name=name, status="ok", detail=f"{service} took a test message")
    fix = "Check its address and login. The lines above may say why."
    return Check(name=name, status="failed", detail=f"{service} did not take a test message", fix=fix)


async def _duty(gateway: Gateway, duty: Duty, detail: str) -> Check:
    if await gateway.state.read(gateway.state.turns.is_claimed, duty):
        return Check(name=duty, status="ok", detail=detail)
    return Check(name=duty, status="warning", detail="no process is running it", fix=f"{START}.")


async def _schedule(gateway: Gateway, schedule: Schedule) -> Check:
    name = f"schedule {schedule.name}"
    for number, step in enumerate(schedule.steps, 1):
        try:
            await Stages(Call(gateway.services, schedule.caller), step.tool, step.arguments).validate()
        except OpsError as error:
            return Check(name=name, status="failed", detail=f"step {number}: {error.message}", fix=error.hint)
    turn = await gateway.state.read(next_turn, gateway.state, schedule)
    return Check(
        name=name, status="ok", detail=schedule.in_words + (f"; next {turn:%a %Y-%m-%d %H:%M %Z}" if turn else "")
    )
