import time

from pydantic import Field

from opsgate import ConfigError, HostInput, HostResult, Machine, OpsError, Plan, TimedOut, Unreachable
from opsgate_homelab.settings import HomelabHost, Wake
from opsgate_homelab.system.boots import wait_until
from opsgate_homelab.system.wake import send_command, send_from_gateway
from opsgate_homelab.tools import flux

RESEND_SECONDS = 10


class WakeInput(HostInput):
    wait_seconds: int = Field(180, ge=1, le=3600)


class Awake(HostResult):
    answered_after_seconds: int


@flux.change("host", "wake")
async def wake(machine: Machine, params: WakeInput) -> Plan:
    """Wake a host with Wake-on-LAN, and wait up to `wait_seconds` for its SSH.

    The host needs the key `wake` in the config. A host that is up is left alone.
    """
    context = machine.context

    async def answers() -> bool:
        await machine.run(["true"], repeatable=True)
        return True

    try:
        await answers()
    except Unreachable as error:
        settings = _wake_settings(machine, error)
    else:
        return Plan()
    command = await _command_on_via(machine, settings)

    async def send() -> None:
        if settings.via:
            await context.machine(settings.via).run(command)
        else:
            send_from_gateway(settings)

    async def apply() -> Awake:
        began = time.monotonic()
        last: OpsError | bool = False
        async with context.stoppable():
            while last is not True and (left := began + params.wait_seconds - time.monotonic()) > 0:
                await send()
                await context.progress(f"Waiting for {machine.name} to answer")
                last = await wait_until(answers, min(left, RESEND_SECONDS))
        if isinstance(last, OpsError):
            raise TimedOut(
                f"The wake packet was sent, but {machine.name} did not answer within {params.wait_seconds} s. "
                f"{last.message}",
                "If it is slow to start, repeat the call. Otherwise Wake-on-LAN may be off in its firmware, or the "
                "sender is in another network: the user can set `wake.via` to a host beside it.",
            )
        return Awake(answered_after_seconds=round(time.monotonic() - began))

    route = f"from {settings.via or 'the gateway'} to {settings.address}:{settings.port}"
    return Plan([f"send a wake packet for {settings.mac} {route}", "wait for its SSH"], apply)


def _wake_settings(machine: Machine, silence: Unreachable) -> Wake:
    if settings := machine.host.keys(HomelabHost).wake:
        return settings
    silence.message += " It cannot be woken, since the config gives no MAC address for it."
    silence.hint = 'The user can add `wake: {mac: "02:00:00:00:00:01"}` to that host, with its own address.'
    raise silence


async def _command_on_via(machine: Machine, settings: Wake) -> list[str]:
    if not settings.via:
        return []
    if settings.via not in [host.name for host in machine.context.hosts() if host.name != machine.name] + ["local"]:
        hint = "The user can name another host there. scout nodes lists them."
        raise ConfigError(f"`wake.via` of {machine.name} is {settings.via}, which is not another known host.", hint)
    try:
        return await send_command(machine.context.machine(settings.via), settings)
    except Unreachable as error:
        error.message = f"{machine.name} is woken from {settings.via}, which does not answer either. {error.message}"
        raise
