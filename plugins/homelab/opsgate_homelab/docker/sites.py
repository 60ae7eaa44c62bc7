"""The names under which a reverse proxy serves containers, from the labels and variables that configure it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from opsgate import Executor, Host
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import ContainerSummary

_TRAEFIK_RULE = re.compile(r"traefik\.(http|tcp)\.routers\.[^.]+\.rule", re.IGNORECASE)
_TRAEFIK_HOSTS = re.compile(r"(?<![!\w])Host(?:SNI)?\(([^)]*)\)", re.IGNORECASE)
_LIST_LABEL = re.compile(r"caddy(_\d+)?|swag_url|VIRTUAL_HOST")
_ADDRESS = re.compile(r"(?:https?://)?((?:\*\.)?[\w-]{1,63}(?:\.[\w-]{1,63})*)(?::\d+)?(?:/.*)?", re.ASCII)


async def site_names(engine: Engine, rows: Sequence[ContainerSummary]) -> dict[str, list[str]]:
    """By container id, for all of a host's containers. It asks the engine only on a host that has nginx-proxy."""
    variables = engine.machine.keep(_virtual_hosts)
    if any(map(_is_nginx_proxy, rows)):
        for container in await engine.inspect_all([row.id for row in rows if row.id not in variables]):
            settings = dict(variable.partition("=")[::2] for variable in container.config.env)
            variables[container.id] = settings.get("VIRTUAL_HOST", "")
    return {row.id: _names([*_lists_in(row.labels), variables.get(row.id, "")]) for row in rows}


def _virtual_hosts(host: Host, executor: Executor) -> dict[str, str]:
    """By container id, since a container's variables never change."""
    return {}


def _is_nginx_proxy(row: ContainerSummary) -> bool:
    """Whatever its image is called, nginx-proxy wants the engine's socket at this path."""
    has_socket = any(mount.destination == "/tmp/docker.sock" for mount in row.mounts)
    return has_socket or "nginx-proxy" in row.image.replace("nginx-proxy-manager", "")


def _lists_in(labels: Mapping[str, str]) -> Iterator[str]:
    uses_traefik = labels.get("traefik.enable", "").lower() != "false"
    for label, value in labels.items():
        if _LIST_LABEL.fullmatch(label):
            yield value
        elif uses_traefik and _TRAEFIK_RULE.fullmatch(label):
            yield from _TRAEFIK_HOSTS.findall(value)


def _names(lists: Sequence[str]) -> list[str]:
    """Patterns, snippets and bare ports are left out."""
    words = (word for text in lists for word in re.split(r"""[\s,`"']+""", text))
    return list(dict.fromkeys(found[1].lower() for word in words if (found := _ADDRESS.fullmatch(word))))
