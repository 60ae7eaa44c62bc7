"""Templates, and the words that they share. Every value is escaped, and no template marks one as safe."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from opsgate.config.unattended import CONSOLE_PATH
from opsgate.output.rendering import printable
from opsgate.safety.policy import CONSOLE, LOCAL, SCHEDULE_PREFIX


def draw(template: str, status: int, values: Mapping[str, object]) -> HTMLResponse:
    """It blocks."""
    defaults = {"session": None, "refusal": ""}
    return HTMLResponse(_templates().get_template(template).render({**defaults, **values}), status)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("opsgate.console"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals["root"] = CONSOLE_PATH
    templates.filters |= {"who": who, "span": span, "from_now": from_now, "iso": iso, "diff_lines": diff_lines}
    return templates


def who(caller: str) -> str:
    names = {LOCAL.name: "an agent on this machine", CONSOLE.name: "you, in the console"}
    return names.get(caller) or ("a schedule" if caller.startswith(SCHEDULE_PREFIX) else f"the token {caller}")


def span(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= (size if unit == "min" else 2 * size):
            return f"{round(seconds / size)} {unit}"
    return f"{seconds:.0f} s"


def from_now(moment: float) -> str:
    ahead = moment - time.time()
    if abs(ahead) < 60:
        return "within a minute" if ahead > 0 else "just now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def iso(moment: float) -> str:
    return datetime.fromtimestamp(int(moment), UTC).astimezone().isoformat()


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each with its kind. A line that only looks like a file's name, such as a removed `-- comment`, is none."""
    lines = [*diff.split("\n"), "", ""]
    names = set()
    for number, line in enumerate(lines[:-2]):
        if line.startswith("--- ") and lines[number + 1].startswith("+++ ") and lines[number + 2].startswith("@@"):
            names |= {number, number + 1}
        yield "file" if number in names else {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "same"), line
