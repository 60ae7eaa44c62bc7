import sys
from datetime import datetime

import click

from opsgate.cli.common import config_option, open_state
from opsgate.model.errors import Denied, InvalidInput, NotFound, suggest
from opsgate.model.placeholders import check_name
from opsgate.output.masking import SHORTEST_KNOWN
from opsgate.state.secrets import SecretStore, SecretVersion

_name_argument = click.argument("name", type=check_name)


@click.group()
@config_option
def secret() -> None:
    """Set, show or remove the values that {{secret:NAME}} stands for."""


@secret.command("set")
@_name_argument
@config_option
def set_secret(name: str) -> None:
    """Type a secret's value. An earlier one is kept as an old version."""
    store = _open_store()
    if store.versions(name):
        click.confirm(f"{name} has a value, which existing data or backups may need. Replace it?", abort=True)
    value = click.prompt("Value", hide_input=True, confirmation_prompt=True)
    if len(value) < SHORTEST_KNOWN:
        raise InvalidInput(f"A value under {SHORTEST_KNOWN} characters cannot be kept masked.", "Choose a longer one.")
    if value != value.strip():
        raise InvalidInput("That value starts or ends with a space, as after a paste.", "Enter it without.")
    store.add_version(name, value)
    click.echo(f"Stored. Write {{{{secret:{name}}}}} to use it, and keep a copy elsewhere.")


@secret.command("show")
@_name_argument
@click.option("--all", "every", is_flag=True, help="Also its old versions, with their dates.")
@config_option
def show_secret(name: str, every: bool) -> None:
    """Print a stored secret's value."""
    versions = _versions(_open_store(), name)
    if not every:
        click.echo(versions[-1].value)
    for version in reversed(versions) if every else ():
        click.echo(f"{datetime.fromtimestamp(version.at):%Y-%m-%d %H:%M}  {version.value}")


@secret.command("remove")
@_name_argument
@config_option
def remove_secret(name: str) -> None:
    """Remove a secret with its old versions. A value that was written to a file is kept, to be masked."""
    store = _open_store()
    _versions(store, name)
    click.confirm(f"Remove {name} and its old versions for good?", abort=True)
    store.remove(name)
    click.echo("Removed.")


def _open_store() -> SecretStore:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Denied("opsgate secret needs a terminal, because it is for a person.", "Run it in one yourself.")
    return SecretStore(open_state()[1].state_folder)


def _versions(store: SecretStore, name: str) -> list[SecretVersion]:
    if versions := store.versions(name):
        return versions
    known = [other for other, stored in store.all().items() if stored.versions]
    raise NotFound(f"The store has no secret {name}.", suggest(name, known))
