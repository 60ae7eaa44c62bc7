"""`opsgate plugins`: the installed plugins, and a new one to start from."""

import shlex
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from opsgate.cli.common import config_option, open_gateway, show
from opsgate.model.errors import InvalidInput
from opsgate.model.results import Page
from opsgate.output.reply import Reply
from opsgate.tools.handler import BaseHandler
from opsgate.tools.plugins import load_plugins

# Each template, and where it goes in the new package.
TEMPLATES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "plugin.py.in": "src/opsgate_$name/__init__.py",
    "conftest.py.in": "conftest.py",
    "test_plugin.py.in": "tests/test_$name.py",
}


@click.group(invoke_without_command=True)
@config_option
def plugins() -> None:
    """List the plugins, with each one's version and state."""
    if click.get_current_context().invoked_subcommand is None:
        gateway = open_gateway()
        show(Reply(Page(items=gateway.masker.value(gateway.config.plugins.checked_states()))))


@plugins.command()
@click.argument("name")
def new(name: str) -> None:
    """Create the package opsgate-NAME, with the tool NAME and passing tests."""
    tool = name.removeprefix("opsgate-").replace("-", "_")
    _check_free(tool)
    folder = Path(f"opsgate-{tool.replace('_', '-')}").absolute()
    values = {"name": tool, "package": folder.name, "NAME": tool.upper()}
    try:
        folder.mkdir()
    except OSError as error:
        raise InvalidInput(f"Cannot create {folder}: {error.strerror}.", "Choose another name or folder.") from error
    for template, target in TEMPLATES.items():
        path = folder / Template(target).substitute(values)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (files("opsgate.cli") / "template" / template).read_text(encoding="utf-8")
        path.write_text(Template(text).substitute(values), encoding="utf-8")
    python = shlex.quote(sys.executable)
    # uv and pipx make environments without pip; uv comes with opsgate.
    install = f"{python} -m pip install" if find_spec("pip") else f"{python} -m uv pip install --python {python}"
    click.echo(
        f"Created {folder.name}/. To install it beside opsgate, test it and call it:\n\n"
        f"  {install} -e {shlex.quote(f'{folder}[test]')}\n"
        f"  {python} -m pytest {shlex.quote(str(folder))}\n"
        f"  opsgate call {tool} note set name=hello content=world"
    )


def _check_free(tool: str) -> None:
    try:
        BaseHandler(tool, "")
    except ValueError as error:
        raise InvalidInput(f"{error}.", "Choose another name.") from None
    taken = {"gateway", *(name for state in load_plugins().states for name in (state.name, *state.tools))}
    if tool in taken:
        raise InvalidInput(f"The name {tool} is taken.", "Choose another name.")
