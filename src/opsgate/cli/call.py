"""`opsgate call`: any action from a terminal or a script."""

import asyncio
import signal
import sys
from contextlib import redirect_stdout
from typing import Any

import click
from click.shell_completion import CompletionItem

from opsgate.cli.common import config_option, open_gateway, person, show
from opsgate.gateway import Gateway
from opsgate.model.errors import OpsError
from opsgate.output.reply import Reply
from opsgate.safety.policy import LOCAL
from opsgate.tools.handler import Action
from opsgate.tools.registry import WRITE_SUFFIX
from opsgate.upstreams import SEPARATOR

TERMINAL_PAGE_BYTES = 2**20


def _complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        gateway = Gateway(context.obj)
    except OpsError:
        return []
    words = context.params.get("words") or ()
    handler = gateway.registry.handlers.get((context.params.get("tool") or "").removesuffix(WRITE_SUFFIX))
    if handler is None:
        offers = {name: known.description for name, known in gateway.registry.handlers.items()}
    elif action := handler.actions.get(".".join(words[:2])) or handler.actions.get(".".join(words[:1])):
        offers = _parameter_offers(gateway, action, words[2 if action.subaction else 1 :], typed)
    elif words:
        offers = {a.subaction: a.summary for a in handler.actions.values() if (a.action,) == words and a.subaction}
    else:
        offers = {a.action: "" if a.subaction else a.summary for a in handler.actions.values()} | {"help": ""}
    return [CompletionItem(offer, help=about) for offer, about in offers.items() if offer.startswith(typed)]


def _parameter_offers(gateway: Gateway, action: Action, before: tuple[str, ...], typed: str) -> dict[str, str]:
    name, is_value, _ = typed.partition("=")
    start = f"{name}="
    # bash hands over `host=n` as three words, and replaces only the last.
    last = before[-2:-1] if before[-1:] == ("=",) else before[-1:] if before[-2:-1] != ("=",) else ()
    if not is_value and last and last[0] in action.parameters:
        name, is_value, start = last[0], "=", ""
    if not is_value or name not in action.parameters:
        return {f"{name}=": parameter.field.description or "" for name, parameter in action.parameters.items()}
    hosts = [host.name for host in gateway.config.inventory.all] if name == "host" else []
    return {start + value: "" for value in action.parameters[name].schema.get("enum", hosts)}


@click.command()
@click.argument("tool", shell_complete=_complete)
@click.argument("words", nargs=-1, metavar="ACTION [SUBACTION] [KEY=VALUE]...", shell_complete=_complete)
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Approve the plan without being asked, unless `approvals` is owner.")
@config_option
def call(tool: str, words: tuple[str, ...], as_json: bool, dry_run: bool, yes: bool) -> None:
    """Run one action. Exits with 0, 1 if it failed, or 2 for bad input.

    \b
    opsgate call hug repo log count=5
    opsgate call flux container list host=nas
    opsgate call scout help peek
    opsgate call SERVER__TOOL key=value

    Repeat a key to make a list.
    """
    arguments = _arguments(words, takes_action=SEPARATOR not in tool)
    arguments |= {"response_format": "json"} if as_json else {}
    arguments |= {"dry_run": True} if dry_run else {}
    drawn = sys.stdout.isatty() and arguments.get("response_format") != "json"
    gateway = open_gateway()
    gateway.services.offers_grants = False
    gateway.services.has_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    if tool in gateway.registry.handlers and gateway.registry.handlers[tool].has_help:
        tool += WRITE_SUFFIX
    # Between calls no loop runs, so Ctrl-C at the prompt is an ordinary KeyboardInterrupt.
    with asyncio.Runner() as runner, redirect_stdout(sys.stderr):  # a plugin's print must not spoil JSON
        try:
            reply = runner.run(_call(gateway, tool, arguments, drawn))
            may_say_yes = yes = yes and gateway.services.takes_yes_from(LOCAL)
            while reply.question and may_say_yes:
                gateway.state.approvals.answer(reply.question.id, "once", person("with --yes"))
                reply = runner.run(_call(gateway, tool, arguments, drawn))
                may_say_yes = bool(reply.job)  # a later step of the same run
            while reply.question and not yes and gateway.services.has_terminal:
                from opsgate.cli.terminal import ask

                gateway.state.approvals.answer(reply.question.id, ask(reply.question), person("in a terminal"))
                reply = runner.run(_call(gateway, tool, arguments, drawn))
            if reply.question and reply.job:  # the run cannot outlive this process, so its step gets no answer
                gateway.state.approvals.withdraw(reply.question.id)
                reply = runner.run(_call(gateway, tool, arguments, drawn))
            if reply.question:
                runner.get_loop().call_soon(gateway.services.notices.plan_waits, reply.question.id)
        except asyncio.CancelledError:
            sys.exit(128 + signal.SIGTERM)
        finally:
            runner.run(gateway.aclose())
    show(reply)
    sys.exit(0 if reply.error is None else 2 if reply.error.kind == "invalid_input" else 1)


async def _call(gateway: Gateway, tool: str, arguments: dict[str, Any], drawn: bool) -> Reply:
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    if not drawn:
        return await gateway.call(tool, arguments)
    from opsgate.cli.terminal import spinner

    async with spinner("Working") as progress:
        return await gateway.call(tool, arguments, progress=progress, page_bytes=TERMINAL_PAGE_BYTES)


def _arguments(words: tuple[str, ...], takes_action: bool) -> dict[str, Any]:
    names = [word for word in words if "=" not in word] if words or not takes_action else ["help"]
    if names and not takes_action:
        raise click.UsageError(f"{names[0]!r} is not KEY=VALUE. Another MCP server's tool takes no action.")
    if names[:1] == ["help"]:
        names = ["help", ".".join(names[1:])]
    if len(names) > 2:
        raise click.UsageError(f"{names[2]!r} is not KEY=VALUE. Quote a value that holds spaces.")
    given: dict[str, list[str]] = {}
    for key, _, value in (word.partition("=") for word in words if "=" in word):
        given.setdefault(key, []).append(value)
    named = dict(zip(("action", "subaction"), names, strict=False))
    return named | {key: values if len(values) > 1 else values[0] for key, values in given.items()}
