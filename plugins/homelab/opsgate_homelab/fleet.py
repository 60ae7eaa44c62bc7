"""For reads that weigh the answers of several hosts against each other."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from opsgate import Context, Failed, Machine, Page, Problem, Result

T = TypeVar("T")


async def ask_each(
    context: Context, selector: str | None, work: Callable[[Machine], Awaitable[T]]
) -> tuple[dict[str, T], list[Problem]]:
    """Like `Context.each`, but it is an error when no host answers."""
    answers, problems = await context.each(context.hosts(selector), work)
    if answers or not problems:
        return answers, problems
    if len(problems) == 1:
        error = Failed(problems[0].message, problems[0].hint)
    else:
        page: Page[Result] = Page(items=[], errors=problems)
        error = Failed("It failed on every host.", "Each host's error follows.", result=page)
    if len({problem.kind for problem in problems}) == 1:
        error.kind = problems[0].kind
    raise error
