import json
import os
import shlex
import sys
from pathlib import Path

import click

from opsgate.cli.common import config_option
from opsgate.config.load import config_path

# The file that each client reads, and the key that holds its servers.
CLIENTS = {
    "claude-code": (".mcp.json in your project", "mcpServers"),
    "claude-desktop": ("claude_desktop_config.json (Settings > Developer > Edit Config)", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "codex": ("~/.codex/config.toml", "mcp_servers"),
}


@click.command()
@click.argument("name", type=click.Choice(list(CLIENTS), case_sensitive=False))
@config_option
def client(name: str) -> None:
    """Print the set-up for an MCP client."""
    # Paths are absolute because a client starts its servers with its own PATH and working folder.
    script = Path(sys.executable).absolute().with_name("opsgate")
    command, *args = [str(script), "serve"] if script.exists() else [sys.executable, "-m", "opsgate", "serve"]
    given = click.get_current_context().obj
    if given or os.environ.get("OPSGATE_CONFIG") or config_path().exists():
        args += ["--config", str(config_path(given))]
    file, key = CLIENTS[name]
    if name == "claude-code":
        click.echo(f"Run: claude mcp add --scope user opsgate -- {shlex.join([command, *args])}", err=True)
    click.echo(f"{'Or add' if name == 'claude-code' else 'Add'} this to {file}:", err=True)
    if name == "codex":  # a JSON string or list of strings is also TOML
        values = (json.dumps(value, ensure_ascii=False) for value in (command, args))
        click.echo("[{}.opsgate]\ncommand = {}\nargs = {}".format(key, *values))
    else:
        click.echo(json.dumps({key: {"opsgate": {"command": command, "args": args}}}, indent=2))
