"""`${VAR}` in config values, and which of the config's values are secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from opsgate.config.yamlfile import Document, Location
from opsgate.output.secrets.names import is_secret_name

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


def expand(document: Document, used: dict[str, str]) -> Any:
    """The document's data with variables filled in, each of which is added to `used`. `$${` is a literal `${`."""
    return expand_at(document, document.data, (), used)


def expand_at(document: Document, value: Any, at: Location, used: dict[str, str]) -> Any:
    def fill(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if found[2] not in os.environ:
            hint = "Set it where opsgate starts; for an MCP client, that is the `env` of its server entry."
            raise document.error(at, f"the variable {found[2]} is not set", hint)
        return used.setdefault(found[2], os.environ[found[2]])

    if isinstance(value, Mapping):
        return {key: expand_at(document, item, (*at, key), used) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_at(document, item, (*at, n), used) for n, item in enumerate(value)]
    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """Every `SecretStr`, and every text under a secret-looking key."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str) and is_secret_name(name):
        yield value
    elif isinstance(value, BaseModel | Mapping):
        for key, item in dict(value).items():
            yield from secrets_in(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item)
