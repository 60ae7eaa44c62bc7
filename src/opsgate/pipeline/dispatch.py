"""Running an action on the hosts that its scope and its call mean."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opsgate.hosts.inventory import Selection
from opsgate.model.errors import Ambiguous, InvalidInput, NotFound, OpsError, Unreachable, all_failed, suggest
from opsgate.model.results import HostResult, Page, Problem, Result
from opsgate.pipeline.context import Context
from opsgate.tools.handler import BaseHandler, Request

_ABSENT = ("not_found", "missing_program")
"""A host that says one of these has answered: it has no such thing."""


@dataclass
class Answers:
    by_host: dict[str, Any]
    """A fleet action's one answer is under the empty name."""
    errors: dict[str, OpsError] = field(default_factory=dict)
    plural: bool = False

    def problems(self) -> list[Problem]:
        return [error.problem(name) for name, error in self.errors.items()]


async def dispatch(handler: BaseHandler[Any], request: Request, context: Context) -> Answers:
    """What the action's function returned on each host. For a change, that is only its plans."""
    if request.scope == "fleet":
        return Answers({"": await request.action.function(context, request.params)})
    changing = request.action.effect != "read"
    selection = _select(handler, request, context)
    for host in selection.hosts:
        if changing and request.params.hosts() and context.is_closed(host):
            raise context.denial(host)
    answers = Answers(*await context.fan_out(selection.hosts, partial(handler.route, request)), plural=selection.plural)
    if not answers.by_host and len(answers.errors) == 1:
        raise next(iter(answers.errors.values()))
    if changing:
        _excuse_sleepers(answers, selection, context)
    if request.scope == "find":
        _narrow(answers, selection, context, to_one=not (changing and request.params.hosts()))
    if not answers.by_host:
        raise all_failed(answers.errors)
    return answers


def _select(handler: BaseHandler[Any], request: Request, context: Context) -> Selection:
    given = request.params.hosts()
    one = request.scope == "one"
    selection = context.config.inventory.select(given or (handler.default_host if one else None) or "all")
    hosts = [host for host in selection.hosts if host.name in selection.named or handler.covers(host, request.action)]
    names = [host.name for host in hosts]
    if not hosts:
        raise NotFound(f"{request.action.full_name} applies to none of those hosts.", "scout nodes lists the hosts.")
    needs_one = one or (request.scope == "each" and request.action.effect != "read" and not given)
    if needs_one and len(hosts) > 1:
        issue = f"{request.action.name} takes one host" if given else "required"
        raise InvalidInput(f"{handler.name} input validation failed: host: {issue}", suggest("", names))
    return Selection(hosts, selection.named, selection.plural and bool(given) and not one)


def _excuse_sleepers(answers: Answers, selection: Selection, context: Context) -> None:
    for host in selection.hosts:
        if host.sleeps and host.name not in selection.named and isinstance(answers.errors.get(host.name), Unreachable):
            del answers.errors[host.name]
            context.note(f"{host.name} is asleep and was left out.")


def _narrow(answers: Answers, selection: Selection, context: Context, to_one: bool) -> None:
    """Drop the hosts that lack the thing, and make sure that what is left is what was meant."""
    absent = {name: error for name, error in answers.errors.items() if error.kind in _ABSENT}
    for name in absent:
        if to_one or name not in selection.named:
            del answers.errors[name]
    if not answers.by_host:
        # A host that has the thing but cannot do this to it has the error that matters.
        refusals = [error for error in answers.errors.values() if not isinstance(error, Unreachable)]
        if len(refusals) == len(answers.errors) == 1:
            raise refusals[0]
        if not refusals and absent:
            nearest = max(absent.values(), key=lambda error: (error.kind == "not_found", "Did you mean" in error.hint))
            silent = f" No answer from {', '.join(answers.errors)}." if answers.errors else ""
            raise NotFound(f"Not found on {', '.join(absent)}. {nearest.message}{silent}", nearest.hint)
    elif to_one and len(answers.by_host) > 1:
        raise Ambiguous(f"There is a match on each of {', '.join(answers.by_host)}.", "Say which with `host`.")
    elif to_one and answers.errors and context.effect != "read":
        [found], others = answers.by_host, "; ".join(f"{n}: {error.message}" for n, error in answers.errors.items())
        raise Ambiguous(
            f"There is a match on {found}, but another host may have one too. {others}",
            f"Repeat with host={found} if that is the one meant.",
        )


def join(request: Request, answers: Answers, context: Context) -> Result:
    """One result from a read's answers. Its shape follows from the declaration, never from how many hosts there are."""
    results = [
        stamped(Page(items=found) if isinstance(found, list) else found, name)
        for name, found in answers.by_host.items()
    ]
    pages = [result if isinstance(result, Page) else Page(items=[result]) for result in results]
    if request.scope != "each" and not isinstance(results[0], Page):
        for problem in answers.problems():
            context.note(f"{problem.host} was not searched: {problem.message}")
        return results[0]
    update: dict[str, Any] = {"errors": [*(problem for page in pages for problem in page.errors), *answers.problems()]}
    if len(pages) > 1:
        update |= {"items": [row for page in pages for row in page.items], "total": None}
    return pages[0].model_copy(update=update)


def stamped(result: Any, host: str) -> Result:
    """The result, with `host` filled in on it and on its rows."""
    if not isinstance(result, Result):
        raise TypeError(f"an action returned a {type(result).__name__}, not a Result or a list")
    for item in (result, *(result.items if isinstance(result, Page) else ())):
        if isinstance(item, HostResult) and not item.host:
            item.host = host
    return result
