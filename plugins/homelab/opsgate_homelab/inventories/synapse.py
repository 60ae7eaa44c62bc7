"""synapse-mcp's host file."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from opsgate import ConfigError, read_yaml
from opsgate_homelab.inventories import Entry, checked, host_name
from opsgate_homelab.settings import SYNAPSE_COMPOSE_PATHS

KEYS = {
    "name": "name",
    "address": "host",
    "protocol": "protocol",
    "port": "port",
    "user": "sshUser",
    "identity_file": "sshKeyPath",
    "docker": "dockerSocketPath",
    "tags": "tags",
    "compose_paths": "composeSearchPaths",
}
"""opsgate's keys, and synapse's."""
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
DOCKER_PORT = 2375


def usual_file() -> Path | None:
    """The file that synapse itself would read."""
    places = [os.environ.get("SYNAPSE_CONFIG_FILE", ""), "synapse.config.json"]
    places += ["~/.config/synapse-mcp/config.json", "~/.synapse-mcp.json"]
    return next(filter(Path.is_file, (Path(place).expanduser().absolute() for place in places)), None)


def read(path: Path) -> list[Entry]:
    document = read_yaml(path)  # JSON is YAML, and this reader keeps the lines
    at, hosts = (("hosts",), document.data.get("hosts")) if isinstance(document.data, dict) else ((), document.data)
    if not isinstance(hosts, list):
        raise document.error(at, "should be a list of hosts", 'Write {"hosts": [...]}, or the bare list.')
    return [
        _Item(item, {key: document.where((*at, number, key)) for key in (*_keys(item), *KEYS.values())}).entry(path)
        for number, item in enumerate(hosts)
    ]


def _keys(item: Any) -> list[str]:
    return list(item) if isinstance(item, dict) else []


class _Item:
    def __init__(self, item: Any, places: dict[str, str]) -> None:
        self._item: dict[str, Any] = item if isinstance(item, dict) else {}
        self._places = places

    def entry(self, file: Path) -> Entry:
        # synapse ignores keys that it does not know, but a slip in `sshUser` would log in as someone else.
        for key in self._item.keys() - KEYS.values():
            if near := get_close_matches(key, KEYS.values(), n=1, cutoff=0.85):
                raise ConfigError(f"{self._places[key]}: unknown key", f"Did you mean {near[0]}?")
        key_file, searched = self._text("sshKeyPath"), self._item.get("composeSearchPaths") or []
        entry = {
            "name": host_name(self._text("name", required=True)),
            "user": self._text("sshUser"),
            "identity_file": key_file and file.parent / os.path.expanduser(key_file),
            "docker": self._text("dockerSocketPath"),
            "tags": self._item.get("tags"),
            "compose_paths": [*(searched if isinstance(searched, list) else [searched]), *SYNAPSE_COMPOSE_PATHS],
        }
        return checked(entry | self._way_there(), lambda key: self._places[KEYS[key]])

    def _way_there(self) -> Entry:
        address, port = self._text("host", required=True), self._text("port")
        protocol = self._text("protocol").lower() or "ssh"
        if protocol not in ("ssh", "http", "https"):
            raise ConfigError(f"{self._places['protocol']}: should be ssh, http or https")
        if address.startswith(("/", "unix://")):
            return {"address": "local", "docker": self._text("dockerSocketPath") or address}
        logs_in = protocol == "ssh" and (self._text("sshUser") or self._text("sshKeyPath") or port not in ("", "22"))
        way: Entry = {"address": "local" if address in THIS_MACHINE and not logs_in else address}
        if protocol == "ssh":
            way["port"] = port
        elif protocol == "https" and not self._text("dockerSocketPath"):
            certs = os.environ.get("DOCKER_CERT_PATH") or "~/.docker"
            name = f"[{address}]" if ":" in address else address
            way["docker"] = {"address": f"tcp://{name}:{port or DOCKER_PORT}", "certs": certs}
        # opsgate speaks no unencrypted TCP to Docker, so `http` goes to the host's socket through SSH.
        return way

    def _text(self, key: str, *, required: bool = False) -> str:
        value = self._item.get(key) or ""
        if not isinstance(value, str) or (required and not value.strip()):
            raise ConfigError(f"{self._places[key]}: " + ("should be text" if value else "is missing"))
        return value.strip()
