"""What a request must pass before it reaches a page, and the headers that every answer carries."""

import hashlib
import hmac
import secrets
import socket
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from opsgate.config.load import Config
from opsgate.model.rates import RateLimit
from opsgate.web.names import host_and_origin

COOKIE = "opsgate_session"
STATE_HEADER = "Opsgate-Console"
MAX_FORM_BYTES = 2**14
WRONG_LINKS_A_MINUTE = 10
MOST_ADDRESSES = 10_000

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send its forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def state_mark(config: Config) -> str:
    """By this, doctor tells that an address leads to the console of this very state."""
    return hashlib.sha256(ascii([socket.gethostname(), str(config.state_dir)]).encode()).hexdigest()[:16]


async def read_form(request: Request, config: Config) -> dict[str, str]:
    """Cookies ignore ports, so a page on another port of this host would be sent with one. Its Origin differs."""
    host, origin = host_and_origin(request.scope)
    own = [f"http://{host}", f"https://{host}", *([config.file.console.url] if config.file.console else [])]
    if origin and origin not in own:
        raise HTTPException(403, "That form came from another site, so nothing was done.")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise HTTPException(413, f"A form holds at most {MAX_FORM_BYTES} bytes, so nothing was done.")
    return dict(parse_qsl(body.decode(errors="replace")))


def form_token(cookie: str, path: str, nonce: str = "") -> str:
    """Good for one session and one page. The state records it once it has been sent."""
    nonce = nonce or secrets.token_hex(12)
    return f"{nonce}.{hmac.new(cookie.encode(), f'{nonce} {path}'.encode(), 'sha256').hexdigest()}"


def is_own_token(token: str, cookie: str, path: str) -> bool:
    return hmac.compare_digest(token.encode(), form_token(cookie, path, token.partition(".")[0]).encode())


class WrongLinks:
    """Once an address has tried too many, even a right link is refused, so that it learns nothing."""

    def __init__(self) -> None:
        self._by_address: dict[str, RateLimit] = {}

    def charge(self, address: str) -> None:
        """Call it before looking, so that tries that come at once all count."""
        limit = self._by_address.pop(address, None) or RateLimit(WRONG_LINKS_A_MINUTE)
        self._by_address[address] = limit
        if len(self._by_address) > MOST_ADDRESSES:
            del self._by_address[next(iter(self._by_address))]
        if wait := limit.take():
            message = f"Too many wrong links came from your address. Try again in {wait} s."
            raise HTTPException(429, message, {"Retry-After": str(wait)})

    def forgive(self, address: str) -> None:
        """Its link was right."""
        self._by_address.pop(address, None)
