import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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

TOKEN_VARIABLE = "OPSGATE_TOKEN"


@click.command()
@click.argument("name", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.option("--url", metavar="URL", help="Print the entry for a gateway that runs `opsgate serve --http` there.")
@config_option
def client(name: str, url: str | None) -> None:
    """Print the set-up for an MCP client."""
    entry = _over_stdio() if url is None else _over_http(name, url)
    file, key = CLIENTS[name]
    if name == "claude-code":
        click.echo(f"Run: claude mcp add --scope user {_claude_arguments(entry)}", err=True)
    click.echo(f"{'Or add' if name == 'claude-code' else 'Add'} this to {file}:", err=True)
    if name == "codex":  # a JSON string or list of strings is also TOML
        lines = [f"{field} = {json.dumps(value, ensure_ascii=False)}" for field, value in entry.items()]
        click.echo("\n".join([f"[{key}.opsgate]", *lines]))
    else:
        click.echo(json.dumps({key: {"opsgate": entry}}, indent=2))
    if url:
        click.echo(f"Set {TOKEN_VARIABLE} where the client starts, to one of the gateway's http.tokens.", err=True)


def _over_stdio() -> dict[str, Any]:
    # Paths are absolute because a client starts its servers with its own PATH and working folder.
    script = Path(sys.executable).absolute().with_name("opsgate")
    command, *args = [str(script), "serve"] if script.exists() else [sys.executable, "-m", "opsgate", "serve"]
    given = click.get_current_context().obj
    if given or os.environ.get("OPSGATE_CONFIG") or config_path().exists():
        args += ["--config", str(config_path(given))]
    return {"command": command, "args": args}


def _over_http(name: str, url: str) -> dict[str, Any]:
    """The token is named and never written, since these files are often committed."""
    url = _endpoint(url)
    if name == "claude-desktop":
        raise click.UsageError(
            "Claude Desktop's config takes only stdio servers. Leave out --url, and list the other gateway "
            "under `upstreams` in this machine's opsgate config."
        )
    if name == "codex":
        return {"url": url, "bearer_token_env_var": TOKEN_VARIABLE}
    variable = TOKEN_VARIABLE if name == "claude-code" else f"env:{TOKEN_VARIABLE}"
    entry = {"url": url, "headers": {"Authorization": f"Bearer ${{{variable}}}"}}
    return entry if name == "cursor" else {"type": "http", **entry}


def _endpoint(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--url") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise click.BadParameter("give the whole address, such as https://nas.example.com:8765.", param_hint="--url")
    return parts._replace(path=parts.path.rstrip("/") or "/mcp").geturl()


def _claude_arguments(entry: dict[str, Any]) -> str:
    if "url" not in entry:
        return f"opsgate -- {shlex.join([entry['command'], *entry['args']])}"
    return f'--transport http opsgate {shlex.quote(entry["url"])} --header "Authorization: Bearer ${TOKEN_VARIABLE}"'
