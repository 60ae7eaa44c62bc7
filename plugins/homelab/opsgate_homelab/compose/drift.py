"""Edits that a service's hash leaves out: to networks, volumes, configs, secrets and dependencies."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from opsgate_homelab.compose import labels
from opsgate_homelab.compose.snapshot import NetworkDetails
from opsgate_homelab.compose.survey import Survey, attached_files
from opsgate_homelab.docker.models import Container
from opsgate_homelab.docker.resources import Volume

SKIPS_UNUSED_RESOURCES = (2, 29)
"""An older Compose creates the networks and volumes of every service, whichever it is asked to start."""
REPLACES_NETWORKS = (2, 31)
"""The first Compose that applies an edit to a network."""
FOLLOWS_VOLUMES = (2, 32)
"""The first that recreates a container because it mounts another volume than its definition names."""

_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


@dataclass
class NetworkEdit:
    old: NetworkDetails
    name: str
    """The name that it should have."""
    differences: list[str]
    applies: bool
    """Whether this host's Compose would replace it."""


def from_to(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """`KEY from OLD to NEW` for each setting that differs."""
    return [
        f"{key} from {_shown(old.get(key))} to {_shown(new.get(key))}"
        for key in {**new, **old}
        if (old.get(key) or None) != (new.get(key) or None)
    ]


def _shown(value: Any) -> str:
    return "true" if value is True else str(value or "unset")


def used(survey: Survey, kind: str, services: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The networks or volumes that these services use, by their keys."""
    definition = survey.definition
    names = {entry["name"] for service in services for entry in definition.resources(service)[kind]}
    return {key: entry for key, entry in definition.declared(kind).items() if entry["name"] in names}


def ensured(survey: Survey, kind: str, services: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The networks or volumes that `up` on these services creates if they are missing, or requires if external."""
    return used(survey, kind, services if survey.version >= SKIPS_UNUSED_RESOURCES else survey.definition.services)


def network_edits(survey: Survey, services: Iterable[str]) -> list[NetworkEdit]:
    edits = []
    for key, spec in used(survey, "networks", services).items():
        own = [
            network
            for network in survey.now.networks.values()
            if (network.labels.get(labels.PROJECT), network.labels.get(labels.NETWORK)) == (survey.now.project, key)
        ]
        old = survey.now.networks.get(spec["name"]) or next(iter(own), None)
        if old is None or spec.get("external"):
            continue
        is_tracked = old in own and labels.HASH in old.labels and survey.version >= REPLACES_NETWORKS
        applies = is_tracked and old.labels[labels.HASH] != _network_hash(spec)
        differences = _network_differences(old, spec)
        if applies or (differences and not is_tracked):
            hidden = ["a setting that the engine does not show"]
            edits.append(NetworkEdit(old, spec["name"], differences or hidden, applies))
    return edits


def _network_hash(spec: dict[str, Any]) -> str:
    """Compose hashes the JSON that `config` prints, as Go writes it."""
    text = json.dumps(spec, separators=(",", ":"), ensure_ascii=False).translate(_GO_ESCAPES)
    return hashlib.sha256(text.encode()).hexdigest()


def _network_differences(network: NetworkDetails, spec: dict[str, Any]) -> list[str]:
    """The engine fills in what a definition leaves open, so addresses and options count only where it gives them."""
    old: dict[str, Any] = {"name": network.name, "internal": network.internal, "attachable": network.attachable}
    new = {key: spec.get(key) for key in old}
    for key, value in (("driver", network.driver), ("enable_ipv6", network.enable_ipv6)):
        if key in spec:
            old[key], new[key] = value, spec[key]
    pools, wanted = network.ipam.get("Config") or [], spec.get("ipam", {}).get("config", [])
    was_given = any("Gateway" not in pool and "." in pool.get("Subnet", "") for pool in pools)
    for key, engine_key in (("subnet", "Subnet"), ("gateway", "Gateway"), ("ip_range", "IPRange")):
        values = {pool[key] for pool in wanted if key in pool}
        present = {pool[engine_key] for pool in pools if pool.get(engine_key)}
        if not values <= present or (present and not values and key != "gateway" and was_given):
            old[key], new[key] = " ".join(sorted(present)), " ".join(sorted(values))
    options = spec.get("driver_opts", {})
    old |= prefixed("driver_opts", {key: network.options.get(key) for key in options}) | own_labels(network.labels)
    return from_to(old, new | prefixed("driver_opts", options) | own_labels(spec.get("labels", {})))


def volume_edits(survey: Survey, services: Iterable[str]) -> dict[str, list[str]]:
    """How existing volumes differ from their definitions. Only deleting one would apply that."""

    def differences(volume: Volume, spec: dict[str, Any]) -> list[str]:
        old = {"driver": volume.driver.removesuffix(":latest")} | prefixed("driver_opts", volume.options)
        new = {"driver": spec.get("driver", "local").removesuffix(":latest")}
        new |= prefixed("driver_opts", spec.get("driver_opts", {}))
        return from_to(old | own_labels(volume.labels), new | own_labels(spec.get("labels", {})))

    return {
        volume.name: found
        for spec in used(survey, "volumes", services).values()
        if not spec.get("external") and (volume := survey.now.volumes.get(spec["name"]))
        if (found := differences(volume, spec))
    }


def prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def own_labels(all_labels: Mapping[str, str]) -> dict[str, str]:
    return prefixed("labels", {k: v for k, v in all_labels.items() if not k.startswith("com.docker.compose.")})


def moved_volumes(survey: Survey, service: str) -> list[str]:
    """The paths at which a new container would have another volume than the one that holds its data now."""
    declared, found = survey.definition.declared("volumes"), []
    for container in survey.now.containers_of(service):
        mounted = {mount.destination: mount.name for mount in container.mounts if mount.type == "volume"}
        for mount in survey.definition.spec(service).get("volumes", ()):
            old, spec = mounted.get(mount["target"].rstrip("/")), declared.get(mount.get("source"))
            if old and spec and spec["name"] != old:
                state = "" if spec["name"] in survey.now.volumes else ", which is new and empty"
                found.append(
                    f"the volume at {mount['target']} from {old} (its data stays there) to {spec['name']}{state}"
                )
    return list(dict.fromkeys(found))


def missing_networks(survey: Survey, service: str) -> list[str]:
    """The networks of a service that one of its containers is not on."""
    names = [spec["name"] for spec in used(survey, "networks", [service]).values()]
    containers = survey.now.containers_of(service)
    return [name for name in names if any(name not in c.network_settings.networks for c in containers)]


def lost_networks(survey: Survey, container: Container) -> list[str]:
    """The networks that were removed while a container was stopped. The engine will not start it without them."""
    if container.state.running or survey.now.is_in_swarm:
        return []
    known = {"", *survey.now.networks, *(network.id for network in survey.now.networks.values())}
    joined = container.network_settings.networks
    return [name for name, end in joined.items() if name != "bridge" and end.network_id not in known]


def file_edits(survey: Survey, service: str) -> list[str]:
    """How a service's configs and secrets differ from what its containers have."""
    found = [f"the content of {path}" for path in survey.stale_files.get(service, ())]
    for container in survey.now.containers_of(service)[:1]:
        # Docker Desktop lists a mount under its path in the virtual machine, so what was asked for goes first.
        sources = {mount.destination: mount.source for mount in container.mounts}
        sources |= {mount["Target"]: mount.get("Source") for mount in container.raw["HostConfig"].get("Mounts") or ()}
        for path, entry in attached_files(survey.definition, service).items():
            if "file" in entry and sources.get(path) != entry["file"]:
                found.append(f"the file at {path} from {_shown(sources.get(path))} to {entry['file']}")
    return found


def dependency_edits(survey: Survey, service: str) -> list[str]:
    """How a service's `depends_on` differs from its containers' label, by which `restart` and `down` are ordered."""
    definition = survey.definition
    new = definition.services[service].get("depends_on", {}).keys() & definition.services.keys()
    for container in definition.stack.containers_of(service):
        old = {dependency.service for dependency in labels.dependencies(container)}
        if old != new:
            return from_to({"depends_on": " ".join(sorted(old))}, {"depends_on": " ".join(sorted(new))})
    return []


def container_edits(survey: Survey, service: str) -> list[str]:
    """All that recreating a service would apply, beside what its hash covers."""
    joins = [f"it is not on the network {name}" for name in missing_networks(survey, service)]
    return [*moved_volumes(survey, service), *joins, *file_edits(survey, service), *dependency_edits(survey, service)]


def runs_as_defined(survey: Survey, service: str) -> bool:
    """Whether the service has containers, and nothing in its definition is still to be applied."""
    edits = container_edits(survey, service) or network_edits(survey, [service]) or volume_edits(survey, [service])
    return bool(survey.now.containers_of(service)) and service not in survey.changed and not edits
