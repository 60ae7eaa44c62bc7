"""What every command shares: `--config`, and a gateway built from it."""

import gc
import os
import pwd
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from opsgate.config.keys import ConfigFile
from opsgate.config.load import load_state_keys
from opsgate.gateway import Gateway
from opsgate.output.program_log import log_to_stderr
from opsgate.output.reply import Reply
from opsgate.state.store import State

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


def open_gateway() -> Gateway:
    gateway = Gateway(click.get_current_context().obj)
    log_to_stderr(gateway.masker)
    gc.freeze()
    gc.enable()
    return gateway


def open_state() -> tuple[State, ConfigFile]:
    """The config has only `state_dir`, `limits` and `console`."""
    file = load_state_keys(click.get_current_context().obj)
    gc.enable()
    return State(file.state_folder, file.limits), file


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
