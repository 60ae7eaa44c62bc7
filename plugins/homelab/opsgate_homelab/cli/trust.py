import asyncio
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from opsgate import Denied, Failed, Gateway, Host, InvalidInput, Unreachable
from opsgate_homelab.settings import HomelabSettings

if TYPE_CHECKING:
    from opsgate_homelab.ssh.hostkeys import UntrustedKey


@click.command()
@click.argument("host")
@click.option(
    "--fingerprint",
    "fingerprints",
    multiple=True,
    metavar="SHA256:...",
    help="Record the key unasked if it has this fingerprint. Repeat it for jump hosts.",
)
@click.option("--replace", is_flag=True, help="Replace a key that has changed.")
@click.pass_obj
def trust(config: str | None, host: str, fingerprints: tuple[str, ...], replace: bool) -> None:
    """Show a host key's fingerprint, and record it in known_hosts."""
    context = Gateway(config).context()
    for chosen in context.hosts(host):
        if chosen.is_local:
            click.echo(f"{chosen.name} is this machine, which needs no host key.")
        else:
            trust_host(chosen, context.settings(HomelabSettings), fingerprints, replace)
            click.echo(f"{chosen.name} is trusted, and logging in works.")


def trust_host(host: Host, settings: HomelabSettings, fingerprints: Sequence[str] = (), replace: bool = False) -> None:
    """Record each untrusted key on the way to the host, until the login works or fails for another reason."""
    recorded = set()
    while refusal := asyncio.run(_find_untrusted_key(host, settings)):
        known = refusal.known
        if known.name in recorded:
            raise Failed(
                f"{known.target.label} shows another key each time.", "Check that one machine has its address."
            )
        _confirm_key(refusal, fingerprints, replace)
        try:
            known.forget()
            click.echo(f"Recorded in {known.record(refusal.key)}.")
        except OSError as error:
            raise Failed(f"Cannot write {error.filename}: {error.strerror}.", "Check its permissions.") from error
        recorded.add(known.name)


async def _find_untrusted_key(host: Host, settings: HomelabSettings) -> "UntrustedKey | None":
    from opsgate_homelab.ssh.hostkeys import UntrustedKey
    from opsgate_homelab.ssh.login import connect

    try:
        connection = await connect(host, settings)
    except UntrustedKey as refusal:
        return refusal
    connection.close()
    await connection.wait_closed()
    return None


def _confirm_key(refusal: "UntrustedKey", fingerprints: Sequence[str], replace: bool) -> None:
    """Show the key, and raise unless the user or a given fingerprint accepts it."""
    known, fingerprint = refusal.known, refusal.key.get_fingerprint()
    target, algorithm = known.target, refusal.key.get_algorithm()
    kind = next((kind for kind in ("ed25519", "ecdsa", "rsa") if kind in algorithm), "*")
    click.echo(f"{target.label} at {target.address}:{target.port} shows this {algorithm} key:")
    click.secho(f"  {fingerprint}", bold=True)
    for old in known.recorded:
        click.secho(f"It is not the recorded one, at {old.file}:{old.line}:\n  {old.key.get_fingerprint()}", fg="red")
    click.echo(f"To compare, run this on the host's own console:\n  ssh-keygen -lf /etc/ssh/ssh_host_{kind}_key.pub")
    if known.recorded and not replace:
        raise Unreachable(refusal.message, "Nothing was changed. If the new key is the host's own, add --replace.")
    if fingerprints:
        if fingerprint not in fingerprints and fingerprint.removeprefix("SHA256:") not in fingerprints:
            raise Denied("That is not the fingerprint that was given, so it was not recorded.", "Find out why first.")
    elif not sys.stdin.isatty():
        raise InvalidInput("There is no terminal to ask on.", "Run it in one, or pass the host's --fingerprint.")
    elif known.recorded:
        if click.prompt(f"To replace the key, type {target.alias}", default="", show_default=False) != target.alias:
            raise Denied("The key was not replaced.")
    elif not click.confirm("Trust this key?"):
        raise Denied("The key was not recorded.")
