"""Drawing answers and questions for a person. Only a terminal needs this, and it is slow to import."""

import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import click
from rich import box, table
from rich.cells import cell_len
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from opsgate.output.rendering import Block, Quoted, Table
from opsgate.output.reply import Question
from opsgate.pipeline.jobs import Progress
from opsgate.state.approvals import Answer

NARROWEST_COLUMN = 12

_DIFF_STYLES = (("diff ", "bold"), ("+++ ", "bold"), ("--- ", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))
_LINE_STYLES = (("error", "red"), ("hint:", "yellow"), ("note:", "dim"), ("undo:", "bold"), ("  Warning:", "yellow"))
_CELL_STYLES = {
    **dict.fromkeys(("ok", "loaded", "running", "healthy", "current", "active"), "green"),
    **dict.fromkeys(("warning", "paused", "restarting", "outdated", "partial"), "yellow"),
    **dict.fromkeys(("failed", "critical", "unhealthy", "dead", "unreachable"), "red"),
}


def draw(blocks: Iterable[Block]) -> None:
    console = Console(highlight=False)
    for block in blocks:
        if isinstance(block, Table):
            _draw_table(console, block)
        elif isinstance(block, Quoted):
            console.print(Text(f"{block.label}:", "dim"), _coloured(block.body, ()), sep="\n", soft_wrap=True)
        else:
            console.print(_coloured(block, _LINE_STYLES), soft_wrap=True)


def _coloured(text: str, styles: Iterable[tuple[str, str]]) -> Text:
    """Lines are coloured as a diff from the first one that starts a diff."""
    lines = []
    is_diff = "\n@@ " in f"\n{text}"
    for line in text.split("\n"):
        if is_diff and line.startswith(("diff ", "--- ", "@@ ")):
            styles = _DIFF_STYLES
        lines.append(Text(line, next((style for start, style in styles if line.startswith(start)), "")))
    return Text("\n").join(lines)


def _draw_table(console: Console, source: Table) -> None:
    """Nothing is cut: the widest columns wrap, and where even that fails, each row becomes a list of its fields."""
    widths = [max(map(cell_len, column)) for column in zip(source.columns, *source.rows, strict=True)]
    room = console.width - 2 * (len(widths) - 1)
    while sum(widths) > room and max(widths) > NARROWEST_COLUMN:
        widths[widths.index(max(widths))] = max(widths) - max(1, (max(widths) - room) // 2)
    if sum(widths) > room:
        for row in source.rows:
            fields = [
                Text.assemble((f"{name}: ", "dim"), cell)
                for name, cell in zip(source.columns, row, strict=True)
                if cell
            ]
            console.print(*fields, "", sep="\n")
        return
    drawn = table.Table(box=None, pad_edge=False, header_style="bold")
    for name, width in zip(source.columns, widths, strict=True):
        drawn.add_column(Text(name), overflow="fold", width=width)
    for row in source.rows:
        drawn.add_row(*(Text(cell, _CELL_STYLES.get(cell, "")) for cell in row))
    console.print(drawn)


@asynccontextmanager
async def spinner(title: str) -> AsyncIterator[Progress]:
    with Console(stderr=True).status(Text(title)) as status:

        async def show(message: str) -> None:
            status.update(Text(message, no_wrap=True, overflow="ellipsis"))

        yield show


def ask(question: Question) -> Answer:
    console = Console(stderr=True, highlight=False)
    body = _coloured(question.text, _LINE_STYLES)
    body.stylize("bold", 0, question.text.index("\n"))
    console.print(
        Panel(
            body, title=f"Plan {question.id}", title_align="left", box=box.ROUNDED, border_style="yellow", expand=False
        )
    )
    if sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a y typed earlier must not answer this plan
    answers: dict[str, Answer] = {"y": "once", "yes": "once", "a": "standing"}
    choices = "y/N, or a to allow this same call for 30 minutes"
    if question.grant:
        console.print(Text(f"g: {question.grant}."))
        answers["g"], choices = "grant", f"{choices}, or g"
    typed = click.prompt(f"Go ahead? [{choices}]", "", show_default=False, err=True)
    return answers.get(typed.strip().lower(), "refused")
