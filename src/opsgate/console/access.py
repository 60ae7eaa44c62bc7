"""Signing in, and ending grants and sessions."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from opsgate.config.unattended import CONSOLE_PATH
from opsgate.console.drawing import draw
from opsgate.console.guards import COOKIE, WrongLinks, read_form
from opsgate.console.visits import Form, Visit, go_to, page, services_of
from opsgate.model.errors import NotFound, log
from opsgate.output.rendering import one_line
from opsgate.state.outbox import Message

# The first that a User-Agent holds counts: most name several.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "CriOS": "Chrome", "Chrome": "Chrome"}
_BROWSERS |= {"Safari": "Safari"}
_SYSTEMS = {"Android": "Android", "iPhone": "iPhone", "iPad": "iPad", "Windows": "Windows", "Mac": "macOS"}
_SYSTEMS |= {"Linux": "Linux"}


async def sign_in(request: Request) -> Response:
    """Opening the link uses nothing up, since a chat or a scanner may fetch it to draw a preview."""
    services, link = services_of(request), request.path_params["link"]
    state, settings = services.state, services.config.file.console
    address = request.client.host if request.client else ""
    wrong_links: WrongLinks = request.app.state.wrong_links
    wrong_links.charge(address)
    wrong = HTTPException(403, "This link has been used, or is over ten minutes old. Run `opsgate login` for another.")
    works = await state.read(state.sessions.link_works, link)
    if settings is None or not works:
        log.warning("refused a sign-in link from %s", one_line(address))
        raise wrong
    wrong_links.forgive(address)
    if request.method != "POST":
        return await asyncio.to_thread(draw, "sign_in.html", 200, {"days": settings.session_days})
    await read_form(request, services.config)
    device, seconds = device_of(request.headers.get("user-agent", "")), int(settings.session_days * 86_400)
    if not (cookie := await state.write(state.sessions.sign_in, link, device, seconds)):
        raise wrong
    warning = f"{device} can now approve plans. If that was not you, end it under Access."
    await services.notifier.send(Message("New sign-in to the console", warning, "access", "warning"))
    response = go_to("")
    # Behind a proxy, only Origin tells what the browser sees. Over plain HTTP it would drop a Secure cookie.
    is_https = request.headers.get("origin", f"{request.url.scheme}:").startswith("https:")
    # Strict would leave the cookie off a link that is tapped in a chat's web page.
    response.set_cookie(COOKIE, cookie, seconds, path=CONSOLE_PATH, secure=is_https, httponly=True, samesite="lax")
    return response


def device_of(user_agent: str) -> str:
    browser = next((name for sign, name in _BROWSERS.items() if sign in user_agent), "A browser")
    return next((f"{browser} on {name}" for sign, name in _SYSTEMS.items() if sign in user_agent), browser)


async def show_access(visit: Visit) -> Response:
    state = visit.state
    grants, sessions = await state.read(state.grants.live), await state.read(state.sessions.live)
    return await visit.page("access.html", grants=grants, sessions=sessions)


async def end_access(visit: Visit, form: Form) -> Response:
    state = visit.state
    if "grant" in form:
        has_ended = await state.write(state.grants.end, form["grant"])
    else:
        has_ended = await state.write(state.sessions.end, form.get("session", ""))
    if not has_ended:
        raise NotFound("That had already ended.")
    return go_to("access")


ROUTES = [
    Route(CONSOLE_PATH + "/login/{link}", sign_in, methods=["GET", "POST"]),
    page("/access", show_access, end_access),
]
