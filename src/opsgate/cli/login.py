import sys

import click

from opsgate.cli.common import config_option, open_state
from opsgate.config.load import config_path
from opsgate.model.errors import ConfigError, Denied
from opsgate.state.sessions import LINK_SECONDS


@click.command()
@config_option
def login() -> None:
    """Print a link, and its QR code, that signs one browser in to the console."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Denied("opsgate login needs a terminal, because its link is for a person.", "Run it in one yourself.")
    import segno

    state, file = open_state()
    if file.console is None:
        raise ConfigError(
            f"{config_path(click.get_current_context().obj)}: console.url is not set",
            'Add the address at which your phone reaches the gateway:\nconsole: {url: "http://192.0.2.10:8765"}',
        )
    link = file.console.link(f"login/{state.sessions.new_link()}")
    rows = [list(row) for row in segno.make_qr(link, error="l").matrix_iter(border=2)]
    for upper, lower in zip(rows[::2], [*rows[1::2], [0] * len(rows)], strict=True):
        # In colours of its own, since a scanner may not read a code that a light or dark theme has inverted.
        blocks = "".join(" ▀▄█"[top + 2 * bottom] for top, bottom in zip(upper, lower, strict=True))
        click.secho(blocks, fg=16, bg=231)
    click.echo(f"\nScan this, or open:\n{link}\n")
    click.echo(f"It works once, for {LINK_SECONDS // 60} minutes. Whoever uses it can approve any plan.")
