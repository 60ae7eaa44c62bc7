"""Which `Host` a request may have. That keeps a web page from reaching the gateway through DNS rebinding."""

import re

from starlette.datastructures import Headers
from starlette.types import Scope

from opsgate.config.keys import ConfigFile

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def host_and_origin(scope: Scope) -> tuple[str, str]:
    headers = Headers(scope=scope)
    return ",".join(headers.getlist("host")).lower(), ",".join(headers.getlist("origin")).lower()


def is_known_host(scope: Scope, file: ConfigFile, bound_name: str) -> bool:
    """Rebinding needs a name, so the address that the client connected to is always safe."""
    known = {*LOOPBACK, in_url(bound_name).lower(), in_url(scope["server"][0])}
    known |= {*(file.http.allowed_hosts if file.http else ()), *([file.console.host] if file.console else ())}
    host, _ = host_and_origin(scope)
    return bool({host, re.sub(r":\d+$", "", host)} & known)


def in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
