"""The names that clients see. They follow from the config alone, so they hold across restarts."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

from opsgate.upstreams import SEPARATOR

LONGEST = 64
"""Model providers refuse a tool name that is longer, or holds anything but letters, digits, _ and -."""
LONGEST_PREFIX = 32
SCHEME = "opsgate://"


def prefixes(servers: Collection[str]) -> dict[str, str]:
    """Each server's prefix. None holds the separator or ends in half of it, so a listed name splits in one way."""
    plain = {server: re.sub("[^A-Za-z0-9-]+", "_", server).strip("_") for server in servers}
    uses = Counter(plain.values())
    return {
        server: prefix
        if 0 < len(prefix) <= LONGEST_PREFIX and (prefix == server or uses[prefix] == 1)
        else _marked(prefix, server, LONGEST_PREFIX)
        for server, prefix in plain.items()
    }


def listed_name(prefix: str, name: str) -> str:
    whole = f"{prefix}{SEPARATOR}{name}"
    safe = re.sub("[^A-Za-z0-9_-]", "_", whole)
    return whole if safe == whole and len(whole) <= LONGEST else _marked(safe, name, LONGEST)


def listed_uri(prefix: str, uri: str) -> str:
    """The server's own URI is left as it is, so that a template stays one."""
    return f"{SCHEME}{prefix}/{uri}"


def split_uri(listed: str) -> tuple[str, str]:
    """The prefix and the server's own URI, or two empty strings."""
    prefix, _, uri = listed.removeprefix(SCHEME).partition("/")
    return (prefix, uri) if listed.startswith(SCHEME) else ("", "")


def _marked(stem: str, original: str, length: int) -> str:
    mark = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:8]
    return f"{stem[: length - len(mark) - 1]}-{mark}"
