import math
import sys
import time

import click

from opsgate.cli.common import config_option, open_state, person
from opsgate.model.errors import Denied, NotFound

POLL_SECONDS = 0.5
APPROVED = "Approved. The `opsgate serve` that asked applies it, or else a console. If neither runs, repeat the call."


@click.command()
@click.argument("approval", metavar="[ID]", required=False)
@click.option("--watch", is_flag=True, help="Keep waiting for new plans.")
@click.option("--grants", is_flag=True, help="List the grants that hold, and end them. With an ID, end that one.")
@config_option
def approve(approval: str | None, watch: bool, grants: bool) -> None:
    """Answer the plans that wait for you, for clients that cannot ask."""
    if grants:
        return _review_grants(approval)
    if not sys.stdin.isatty():
        raise Denied("opsgate approve needs a terminal, because a person must answer.", "Run it in one yourself.")
    from opsgate.cli.terminal import ask

    approvals = open_state()[0].approvals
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
                approvals.answer(question.id, answer, person("with opsgate approve"))
                click.echo("Declined." if answer == "refused" else APPROVED)
            except NotFound as error:
                click.echo(error.message)
        if not watch:
            return None
        time.sleep(POLL_SECONDS)
        questions = approvals.waiting()


def _review_grants(to_end: str | None) -> None:
    """Ending a grant only takes leave away, so it needs no terminal."""
    grants = open_state()[0].grants
    if to_end:
        if not grants.end(to_end):
            raise NotFound(f"No grant {to_end} holds.", "`opsgate approve --grants` lists them.")
        click.echo("Ended.")
        return
    if not (live := grants.live()):
        click.echo("No grant holds.")
    for grant in live:
        click.echo(f"{grant.id} ({math.ceil((grant.expires - time.time()) / 60)} min left): {grant.terms.text}.")
        if sys.stdin.isatty() and click.confirm("End it?"):
            grants.end(grant.id)
            click.echo("Ended.")
