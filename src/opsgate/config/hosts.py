"""Turning `hosts` and `inventories` into hosts, with the keys that plugins add."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from opsgate.config.keys import ConfigFile
from opsgate.config.validation import validate
from opsgate.config.yamlfile import Document, Location
from opsgate.model.errors import suggest
from opsgate.model.host import Host
from opsgate.tools.plugins import Plugins


def read_hosts(file: ConfigFile, document: Document, plugins: Plugins) -> list[Host]:
    """An entry of `hosts` adds to an inventory's host of the same name. Among inventories, the first wins."""
    listed: dict[str, Host] = {}
    found: dict[str, tuple[Mapping[str, Any], Host]] = {}
    readers = {kind: read for plugin in plugins.loaded.values() for kind, read in plugin.inventories.items()}
    for number, inventory in enumerate(file.inventories):
        for kind, path in inventory.items():
            if kind not in readers:
                raise document.error(("inventories", number, kind), f"unknown kind. {suggest(kind, readers)}")
            for entry in readers[kind](path):
                host = _host(entry, Document(str(path), None), (str(entry.get("name")),), plugins)
                found.setdefault(host.name, (_with_full_paths(entry, host), host))
    for number, entry in enumerate(file.hosts):
        base, _ = found.pop(str(entry.get("name")), ({}, None))
        host = _host({**base, **entry}, document, ("hosts", number), plugins)
        if listed.setdefault(host.name, host) is not host:
            raise document.error(("hosts", number, "name"), f"{host.name} is listed twice", "Keep one of them.")
    return [*listed.values(), *(host for _, host in found.values())]


def _with_full_paths(entry: Mapping[str, Any], host: Host) -> Mapping[str, Any]:
    """An inventory's relative path starts at that file, also once the entry is merged into the config's."""
    return {**entry, "identity_file": host.identity_file}


def _host(entry: Mapping[str, Any], document: Document, at: Location, plugins: Plugins) -> Host:
    models = [plugin.host_keys for plugin in plugins.loaded.values() if plugin.host_keys]
    added = [key for model in models for key in model.model_fields]
    own = {key: value for key, value in entry.items() if key not in added}
    if len(plugins.loaded) < len(plugins.states):
        # A key may belong to a plugin that did not load, unless it looks like a slip for a known one.
        known = [*Host.model_fields, *added]
        own = {key: value for key, value in own.items() if get_close_matches(key, known, cutoff=0.75)}
    host = validate(Host, own, document, at, added)
    claimed = {key for model in models for key in model.model_fields if key not in model.gives_way}
    for model in models:
        its = model.model_fields.keys() - claimed.intersection(model.gives_way)
        host._keys[model] = validate(model, {key: value for key, value in entry.items() if key in its}, document, at)
    return host
