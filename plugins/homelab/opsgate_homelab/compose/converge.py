"""What `docker compose up` will do, worked out from the definition and the labels.

Compose's own `--dry-run` has been known to change containers, so it is never used.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsgate import Failed, together
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.definition import Definition
from opsgate_homelab.docker.models import ContainerSummary

_POWERS = ("privileged", "cap_add", "devices", "network_mode", "pid", "ipc", "userns_mode", "volumes_from")


@dataclass
class Convergence:
    services: list[str]
    """All that Compose will look at."""
    named: list[str]
    """What to name to `up`. It finds their dependencies itself, and `--force-recreate` spares those."""
    recreated: set[str]
    effects: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """For `up`, so that it does no more than `effects` says."""
    destroys: bool = False


async def converge(
    definition: Definition,
    services: Sequence[str],
    *,
    force: bool = False,
    keep_scale: bool = False,
    tags: Mapping[str, str] | None = None,
) -> Convergence:
    """For `up` on these services; with `force`, for recreating them. `tags` holds image ids that names will have."""
    stack = definition.stack
    names = sorted({definition.image(service) for service in definition.services})
    changed, images = await definition.changed(), await together(map(stack.engine.image, names))
    image_ids = {name: image.id for name, image in zip(names, images, strict=True) if image} | dict(tags or {})

    def why_recreate(service: str) -> str | None:
        if service in changed:
            return f"its definition changed; {describe(definition, service)}"
        if any(c.image_id != image_ids.get(definition.image(service)) for c in stack.of(service)):
            return f"{definition.image(service)} is now another image"
        return "as asked" if force and service in services and stack.of(service) else None

    scope, reasons = list(services), dict[str, str]()
    while True:
        scope = definition.with_dependencies(scope)
        reasons |= {name: why for name in scope if (why := why_recreate(name))}
        tied = {
            name
            for name in definition.borrowers(reasons)
            if any(name in scope or labels.is_up(container) for container in stack.of(name))
        }
        reasons = dict.fromkeys(tied, "it shares the network or volumes of a recreated service") | reasons
        if tied <= set(scope):
            break
        scope += tied
    definition.require_variables(changed & set(scope))

    plan = Convergence(scope, sorted({*services, *tied}), set(reasons), destroys=bool(reasons))
    absent = {definition.image(name): name for name in scope if definition.image(name) not in image_ids}
    builds = [name for name in scope if definition.is_built(name) and definition.image(name) in absent]
    plan.effects += [f"build {definition.image(n)} from {definition.services[n]['build']['context']}" for n in builds]
    plan.effects += [f"pull {image}" for image, name in absent.items() if not definition.is_built(name)]
    plan.destroys |= bool(builds)
    for name in scope:
        _converge_service(plan, definition, name, reasons.get(name), keep_scale)
    plan.options = ["--detach", *["--no-build"] * (not builds), *["--no-recreate"] * (not reasons)]
    plan.options += definition.keep_scale(scope) if keep_scale else []
    plan.warnings += await cut_off(definition, reasons)
    if plan.effects and definition.unset:
        plan.warnings.append(f"These variables are not set, and will be blank: {', '.join(definition.unset)}.")
    if reasons and (pulling := [name for name in scope if definition.always_pulls(name)]):
        plan.warnings.append(f"The pull_policy of {', '.join(pulling)} may bring a newer image, and recreate it.")
    if orphans := [c.name for c in stack.containers if labels.service_of(c) not in definition.services]:
        plan.warnings.append(f"No longer in the definition, and left alone: {', '.join(orphans)}.")
    return plan


def _converge_service(
    plan: Convergence, definition: Definition, service: str, reason: str | None, keep_scale: bool
) -> None:
    stack = definition.stack
    containers = stack.of(service)
    extra = 0 if keep_scale and containers else definition.replicas(service) - len(containers)
    if reason:
        plan.effects += [f"recreate {container.name}: {reason}" for container in containers]
    elif paused := [container.name for container in containers if container.state == "paused"]:
        raise Failed(f"{paused[0]} is paused, and Compose cannot start it.", "Call container.resume first.")
    else:
        plan.effects += [f"start {container.name}" for container in containers if not labels.is_up(container)]
    if extra < 0:
        plan.effects.append(f"remove {-extra} of the {len(containers)} containers of {service}, as its definition says")
        plan.destroys = True
    elif extra:
        has_run = bool(containers) or stack.record.digests.get(service) == definition.digest(service)
        count, origin = f"{extra} more of " * bool(containers), "as before" if has_run else "from a new definition"
        plan.effects.append(f"create {count}{stack.name}/{service} {origin}: {describe(definition, service)}")
        plan.destroys |= not has_run


def describe(definition: Definition, service: str) -> str:
    """What a person should see before a service runs: its image, and its reach into the host."""
    spec = definition.services[service]
    used = definition.resources(service)
    ports = [_port(port) for port in spec.get("ports", ())]
    mounts = [
        f"{mount['source']}:{mount['target']}{':ro' * mount.get('read_only', False)}"
        for mount in spec.get("volumes", ())
        if mount.get("source")
    ]
    mounts += [entry["file"] for entry in (*used["secrets"], *used["configs"]) if "file" in entry]
    mounts += [device for volume in used["volumes"] if (device := volume.get("driver_opts", {}).get("device"))]
    facts = {"image": definition.image(service), "ports": ports, "mounts": mounts} | {k: spec.get(k) for k in _POWERS}
    return ", ".join(key if value is True else f"{key} {_words(value)}" for key, value in facts.items() if value)


def _port(port: dict[str, Any]) -> str:
    return ":".join(str(port[key]) for key in ("host_ip", "published", "target") if key in port)


def _words(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    return " ".join(str(item.get("source") if isinstance(item, dict) else item) for item in items)


async def cut_off(definition: Definition, recreated: Collection[str]) -> list[str]:
    """Warnings about containers outside the project that live on the network of one that will be replaced."""
    if not recreated:
        return []
    stack = definition.stack
    others = [c for c in await stack.engine.containers() if labels.project_of(c) != stack.name]
    return stranded(stack.of(*recreated), others)


def stranded(going: Iterable[ContainerSummary], others: Sequence[ContainerSummary]) -> list[str]:
    return [
        f"{other.name} uses the network of {container.name}, and will have none until it is recreated."
        for container in going
        for other in others
        if other.host_config.network_mode in (f"container:{container.id}", f"container:{container.name}")
    ]
