"""The request that creates a container again: what its user set, and nothing that came from its image.

The engine merges an image's settings into a container's and does not record which is which. So a value that
equals the old image's is taken to be the image's, and is left for the new image to supply.
"""

import posixpath
from typing import Any

from opsgate_homelab.docker.models import Container, Image, short_id

Json = dict[str, Any]

SHARED_NAMESPACES = ("NetworkMode", "PidMode", "IpcMode")
"""Each may be `container:ID`."""

_INHERITED_WHOLE = ("User", "WorkingDir", "StopSignal", "Shell", "OnBuild", "ArgsEscaped")
_INHERITED_BY_KEY = ("Labels", "ExposedPorts", "Volumes", "Healthcheck")
_USER_ENDPOINT_KEYS = ("IPAMConfig", "Links", "DriverOpts", "GwPriority")


def blueprint(container: Container, old_image: Image | None, api: tuple[int, ...]) -> tuple[Json, dict[str, Json]]:
    """The body for /containers/create, and any further networks to connect before it starts."""
    image_config = old_image.raw.get("Config") if old_image else None
    config = _user_config(container.raw["Config"], image_config or {})
    host_config = {**container.raw["HostConfig"], **_volumes(container), "Links": _links(container)}
    networks = _endpoints(container)
    mode = container.host_config.network_mode
    if config.get("Hostname") == short_id(container.id) or host_config.get("UTSMode") == "host":
        config.pop("Hostname", None)
    if mode.startswith("container:"):
        # These were copied from the other container, and the engine refuses them in this mode.
        for key in ("Hostname", "Domainname", "ExposedPorts", "MacAddress"):
            config.pop(key, None)
    elif published := host_config.get("PortBindings"):
        config["ExposedPorts"] = config["ExposedPorts"] | {port: {} for port in published}
    body = {**config, "HostConfig": host_config}
    if networks:
        # The network that it was created on may since have been disconnected.
        first = next((name for name in networks if _is_primary_network(container, name)), None)
        if first is None:
            first = host_config["NetworkMode"] = next(iter(networks))
        # Before API 1.44, creation takes one network. Before 1.54, connecting later drops a MAC address.
        at_creation = list(networks) if api >= (1, 44) else [first]
        body["NetworkingConfig"] = {"EndpointsConfig": {name: networks.pop(name) for name in at_creation}}
    return body, networks


def _user_config(config: Json, image: Json) -> Json:
    """The container's `Config`, without the values that it inherited from the image."""
    own = {key: value for key, value in config.items() if key not in _INHERITED_WHOLE or value != image.get(key)}
    for key in _INHERITED_BY_KEY:
        inherited = image.get(key) or {}
        own[key] = {name: value for name, value in (config.get(key) or {}).items() if value != inherited.get(name)}
    own["Healthcheck"] = own["Healthcheck"] or None
    own["Env"] = [variable for variable in config.get("Env") or () if variable not in (image.get("Env") or ())]
    if (config.get("Entrypoint") or None) != (image.get("Entrypoint") or None):
        # With an entrypoint of its own, a container inherits no command. [""] asks for no entrypoint at all.
        own["Entrypoint"] = config.get("Entrypoint") or [""]
    else:
        own["Entrypoint"] = None
        own["Cmd"] = None if config.get("Cmd") == image.get("Cmd") else config.get("Cmd")
    return own


def _volumes(container: Container) -> Json:
    """Anonymous volumes are asked for by name, or the new container would get empty ones."""
    host_config = container.raw["HostConfig"]
    volumes = {posixpath.normpath(mount.destination): mount for mount in container.mounts if mount.type == "volume"}
    binds = [bind for bind in host_config.get("Binds") or () if ":" in bind]
    for bind in binds:
        volumes.pop(posixpath.normpath(bind.split(":")[1]), None)
    mounts = []
    for given in host_config.get("Mounts") or ():
        volume = volumes.pop(posixpath.normpath(given["Target"]), None)
        mounts.append({**given, "Source": volume.name} if volume else given)
    for target, volume in volumes.items():
        mounts.append({"Type": "volume", "Source": volume.name, "Target": target, "ReadOnly": not volume.writable})
    return {"Binds": binds, "Mounts": mounts}


def _links(container: Container) -> list[str]:
    """Inspection gives `/db:/web/alias` for what was asked as `db:alias`."""
    links = (link.partition(":") for link in container.raw["HostConfig"].get("Links") or ())
    return [f"{other.removeprefix('/')}:{posixpath.basename(alias)}" for other, _, alias in links]


def _endpoints(container: Container) -> dict[str, Json]:
    endpoints = {}
    for name, found in (container.raw["NetworkSettings"].get("Networks") or {}).items():
        endpoint = {key: found[key] for key in _USER_ENDPOINT_KEYS if found.get(key)}
        # The engine adds the short id to the aliases by itself.
        if aliases := [alias for alias in found.get("Aliases") or () if alias != short_id(container.id)]:
            endpoint["Aliases"] = aliases
        if found.get("MacAddress") and not _is_derived_from_ip(found["MacAddress"], found.get("IPAddress") or ""):
            endpoint["MacAddress"] = found["MacAddress"]
        endpoints[name] = endpoint
    return endpoints


def _is_derived_from_ip(mac: str, address: str) -> bool:
    """Before Docker 28, a MAC address was made from the IP address. It would clash once that IP is reused."""
    return bool(address) and mac == ":".join(["02:42", *(f"{int(part):02x}" for part in address.split("."))])


def _is_primary_network(container: Container, network: str) -> bool:
    """Whether the container's NetworkMode names this network, by name or by id."""
    mode = container.host_config.network_mode
    network_id = container.network_settings.networks[network].network_id
    return network == ("bridge" if mode == "default" else mode) or (bool(mode) and network_id.startswith(mode))
