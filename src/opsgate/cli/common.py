"""What every command shares: `--config`, and a gateway built from it."""

import gc
import logging
import os
import pwd
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from opsgate.gateway import Gateway
from opsgate.output.masking import Masker
from opsgate.output.reply import Reply

F = TypeVar("F", bound=Callable[..., Any])


def _remember(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.obj = path


def config_option(command: F) -> F:
    """Taken before or after the command's name, and kept in the context's `obj`."""
    return click.option(
        "--config",
        type=click.Path(path_type=Path),
        expose_value=False,
        is_eager=True,
        callback=_remember,
        help="The config file. Default: $OPSGATE_CONFIG, else config.yaml in your config folder.",
    )(command)


class _MaskedLog(logging.Formatter):
    def __init__(self, masker: Masker) -> None:
        super().__init__("%(name)s: %(message)s")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return self._masker.text(super().format(record))


def open_gateway() -> Gateway:
    gateway = Gateway(click.get_current_context().obj)
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskedLog(gateway.masker))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    gc.freeze()
    gc.enable()
    return gateway


def show(reply: Reply) -> None:
    """Drawn on a terminal. In a pipe it is the plain text that a model would get, and a failure goes to stderr."""
    if sys.stdout.isatty() and not reply.as_json:
        from opsgate.cli.terminal import draw

        draw(reply.blocks())
    else:
        click.echo(reply.text, err=reply.is_error and not reply.as_json)


def person(where: str) -> str:
    """Who answers a question, for its run's record."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that is run under any number
        name = f"uid {os.getuid()}"
    return f"{name} {where}"
