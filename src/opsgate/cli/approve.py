import sys
import time

import click

from opsgate.cli.common import config_option, open_gateway
from opsgate.model.errors import Denied, NotFound

POLL_SECONDS = 0.5


@click.command()
@click.argument("approval", metavar="[ID]", required=False)
@click.option("--watch", is_flag=True, help="Keep waiting for new plans.")
@config_option
def approve(approval: str | None, watch: bool) -> None:
    """Answer the plans that wait for you, for clients that cannot ask."""
    if not sys.stdin.isatty():
        raise Denied("opsgate approve needs a terminal, because a person must answer.", "Run it in one yourself.")
    from opsgate.cli.terminal import ask

    approvals = open_gateway().state.approvals
    questions = [question for question in approvals.waiting() if approval in (None, question.id)]
    if approval and not questions:
        raise NotFound(
            f"No plan {approval} is waiting: it was answered, or has expired.",
            "If the gateway runs with another config file, pass the same one with --config.",
        )
    if not questions:
        click.echo("Waiting for plans. Ctrl-C stops." if watch else "No plan is waiting.")
    while True:
        for question in questions:
            answer = ask(question)
            try:
                approvals.answer(question.id, answer)
                click.echo("Declined." if answer == "refused" else "Approved. The agent can now repeat its call.")
            except NotFound as error:
                click.echo(error.message)
        if not watch:
            return
        time.sleep(POLL_SECONDS)
        questions = approvals.waiting()
