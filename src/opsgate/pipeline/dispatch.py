"""Running an action on the hosts that its scope and its call mean."""

from functools import partial
from typing import Any

from opsgate.hosts.context import Context
from opsgate.hosts.inventory import Inventory, Selection
from opsgate.hosts.lookup import Answers, narrow
from opsgate.model.errors import InvalidInput, NotFound, all_failed, suggest
from opsgate.model.results import HostResult, Page, Result
from opsgate.pipeline.call import Call, CoreHandler
from opsgate.tools.handler import BaseHandler, Request


async def dispatch(handler: BaseHandler[Any], request: Request, call: Call) -> tuple[Answers[Any], bool]:
    """What the action's function returned on each host, and whether the call could mean several hosts.

    For a change, that is only its plans. A fleet action's one answer is under the empty name.
    """
    context = call.context
    await call.services.secrets.fetch_for(request.action.tool)
    if request.scope == "fleet":
        subject = call if isinstance(handler, CoreHandler) else context
        return Answers({"": await request.action.function(subject, request.params)}), False
    changing = request.action.effect != "read"
    changing_given_hosts = changing and bool(request.params.hosts())
    selection = select(handler, request, call.config.inventory)
    for host in selection.hosts:
        if changing_given_hosts and call.guard.denies_host(host):
            raise call.guard.denial(host)
    answers = await context.fan_out(selection.hosts, partial(handler.route, request))
    if not answers.by_host and len(answers.errors) == 1:
        raise next(iter(answers.errors.values()))
    if changing:
        answers.leave_out_sleepers(selection, context.note)
    if request.scope == "find":
        if not changing_given_hosts:
            answers.leave_out_second_choices(context.machines, context.note)
        narrow(answers, selection, to_one=not changing_given_hosts, changing=changing)
    if not answers.by_host:
        raise all_failed(answers.errors)
    return answers, selection.plural


def select(handler: BaseHandler[Any], request: Request, inventory: Inventory) -> Selection:
    given = request.params.hosts()
    one = request.scope == "one"
    selection = inventory.select(given or (handler.default_host if one else None) or "all")
    hosts = [host for host in selection.hosts if host.name in selection.named or handler.covers(host, request.action)]
    names = [host.name for host in hosts]
    if not hosts:
        raise NotFound(f"{request.action.full_name} applies to none of those hosts.", "scout nodes lists the hosts.")
    needs_one = one or (request.scope == "each" and request.action.effect != "read" and not given)
    if needs_one and len(hosts) > 1:
        issue = f"{request.action.name} takes one host" if given else "required"
        raise InvalidInput(f"{handler.name} input validation failed: host: {issue}", suggest("", names))
    return Selection(hosts, selection.named, selection.plural and bool(given) and not one)


def join(request: Request, answers: Answers[Any], context: Context) -> Result:
    """One result from a read's answers. Its shape follows from the declaration, never from how many hosts there are."""
    results = [
        _with_host(Page(items=found) if isinstance(found, list) else found, name)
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


def _with_host(result: Any, host: str) -> Result:
    """The result, with `host` filled in on it and on its rows."""
    if not isinstance(result, Result):
        raise TypeError(f"an action returned a {type(result).__name__}, not a Result or a list")
    for item in (result, *(result.items if isinstance(result, Page) else ())):
        if isinstance(item, HostResult) and not item.host:
            item.host = host
    return result
