"""One request of a signed-in browser. A page shows itself on GET, and takes its own forms on POST."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from opsgate.config.unattended import CONSOLE_PATH
from opsgate.console.drawing import draw
from opsgate.console.guards import COOKIE, form_token, is_own_token, read_form
from opsgate.model.errors import OpsError
from opsgate.pipeline.call import Services
from opsgate.state.sessions import Session
from opsgate.state.store import State

Form = Mapping[str, str]


@dataclass
class Visit:
    request: Request
    services: Services
    session: Session
    refusal: str = ""
    """Why the form that was just sent did nothing."""

    @property
    def state(self) -> State:
        return self.services.state

    @property
    def id(self) -> str:
        """The one in its path."""
        return str(self.request.path_params["id"])

    def page_number(self) -> int:
        given = self.request.query_params.get("page", "")
        return max(int(given), 1) if given.isdecimal() and len(given) < 7 else 1

    async def page(self, template: str, /, *, at: str | None = None, **values: object) -> Response:
        """`at` is the page's own address, if the request came to another."""
        path = self.request.url.path if at is None else address(at)
        values |= {
            "here": path,
            "token": form_token(self.request.cookies[COOKIE], path),
            "session": self.session,
            "refusal": self.refusal,
            "waiting": await self.state.read(self.state.questions.count_waiting),
        }
        return await asyncio.to_thread(draw, template, 409 if self.refusal else 200, values)


def address(page: str) -> str:
    return f"{CONSOLE_PATH}/{quote(page)}"


def go_to(page: str) -> Response:
    return RedirectResponse(address(page), 303)


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Show = Callable[[Visit], Awaitable[Response]]
Act = Callable[[Visit, Form], Awaitable[Response]]
"""It raises an `OpsError` to refuse, and the page is then shown again with that."""


def page(path: str, show: Show, act: Act | None = None) -> Route:
    async def endpoint(request: Request) -> Response:
        services, cookie = services_of(request), request.cookies.get(COOKIE, "")
        state = services.state
        session = await state.read(state.sessions.find, cookie)
        if session is None or services.config.file.console is None:
            return await asyncio.to_thread(draw, "signed_out.html", 401, {})
        visit = Visit(request, services, session)
        if act and request.method == "POST":
            form = await read_form(request, services.config)
            if not is_own_token(token := form.get("token", ""), cookie, request.url.path):
                raise HTTPException(403, "That form is not one of this page's, so nothing was done. Open it again.")
            try:
                if await state.write(state.sessions.spend_form, session, token):
                    return await act(visit, form)
                visit.refusal = "That form had already been sent, and counts only once."
            except OpsError as error:
                visit.refusal = error.message
        return await show(visit)

    return Route(CONSOLE_PATH + path, endpoint, methods=["GET", "POST"] if act else ["GET"])
