"""Files that list hosts. Each module's `read(path)` gives entries of `hosts`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from opsgate import ConfigError, Host
from opsgate_homelab.settings import HomelabHost

HostEntry = dict[str, Any]


def host_name(text: str) -> str:
    """A name that a selector can hold: an IPv6 address or a name with a space becomes `fd00--1` or `my-nas`."""
    return re.sub(r"^\W", "_", re.sub(r"[^\w.@+-]", "-", text))


def validated_entry(entry: Mapping[str, Any], where: Callable[[str], str]) -> HostEntry:
    """The entry without its empty values. `where(key)` is the file and line that a key came from."""
    filled = {key: value for key, value in entry.items() if value not in (None, "", [])}
    if filled.get("name") == "local" and filled.get("address") != "local":
        raise ConfigError(f"{where('name')}: `local` is the gateway's own machine", "Give this host another name.")
    try:
        for model in (Host, HomelabHost):
            model.model_validate({key: value for key, value in filled.items() if key in model.model_fields})
    except ValidationError as error:
        issue = error.errors()[0]
        raise ConfigError(f"{where(str(issue['loc'][0]))}: {issue['msg'].removeprefix('Value error, ')}") from None
    return filled
