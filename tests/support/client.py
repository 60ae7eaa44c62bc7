"""The installed `opsgate`, driven as a user's MCP client or shell would drive it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import mcp
import mcp_types as t

OPSGATE = str(Path(sys.executable).with_name("opsgate"))


def write_config(folder, config):
    path = Path(folder) / "opsgate.yaml"
    path.write_text(json.dumps(config, default=str))
    return path


def cli(*words, **options):
    options = {"stdin": subprocess.DEVNULL, "timeout": 120, **options}
    return subprocess.run([OPSGATE, *map(str, words)], capture_output=True, text=True, **options)


def stdio_client(config_file=None, **options):
    """`async with stdio_client(path) as client`. `mode="legacy"` forces the old protocol."""
    args = ["serve", *(["--config", str(config_file)] if config_file else [])]
    return mcp.Client(mcp.StdioServerParameters(command=OPSGATE, args=args, env=dict(os.environ)), **options)


class Person:
    """An `elicitation_callback` that gives one answer, and keeps what it was `shown`."""

    def __init__(self, action="accept", **content):
        self.answer = t.ElicitResult(action=action, content=content if action == "accept" else None)
        self.shown = []

    async def __call__(self, context, params):
        self.shown.append(params.message)
        return self.answer
