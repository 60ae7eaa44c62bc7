"""What `docker compose up` will do, worked out from the definition and the labels.

Compose's own `--dry-run` has been known to change containers, so it is never used.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsgate import Failed, flags, together
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.definition import Definition
from opsgate_homelab.docker.models import ContainerSummary

_HOST_ACCESS_KEYS = ("privileged", "cap_add", "devices", "network_mode", "pid", "ipc", "userns_mode", "volumes_from")


@dataclass
class Convergence:
    """What one `docker compose up` will do, and how to call it so that it does no more."""

    services: list[str]
    """Every service that Compose will consider, dependencies included."""
    named: list[str]
    """The services to pass to `up`. It adds their dependencies itself, and `--force-recreate` leaves those alone."""
    recreated: set[str]
    effects: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """The flags that keep `up` from doing more than `effects` says."""
    destroys: bool = False


async def converge(
    definition: Definition,
    services: Sequence[str],
    *,
    force: bool = False,
    keep_scale: bool = False,
    tags: Mapping[str, str] | None = None,
) -> Convergence:
    """Predict `up` on these services, or with `force`, recreating them.

    `tags` maps image names to the ids that they will have by then, where that differs from now.
    """
    stack = definition.stack
    names = sorted({definition.image(service) for service in definition.services})
    changed = await definition.changed()
    images = await together(map(stack.engine.image, names))
    image_ids = {name: image.id for name, image in zip(names, images, strict=True) if image} | dict(tags or {})

    def why_recreate(service: str) -> str | None:
        if service in changed:
            return f"its definition changed; {describe(definition, service)}"
        if any(c.image_id != image_ids.get(definition.image(service)) for c in stack.containers_of(service)):
            return f"{definition.image(service)} is now another image"
        if force and service in services and stack.containers_of(service):
            return "as asked"
        return None

    # Recreating a service also recreates those that share its network or volumes. Those have dependencies of their
    # own, so the scope grows until nothing more is drawn in.
    scope = list(services)
    reasons: dict[str, str] = {}
    while True:
        scope = definition.with_dependencies(scope)
        reasons |= {name: why for name in scope if (why := why_recreate(name))}
        tied = {
            name
            for name in definition.borrowers(reasons)
            if any(name in scope or labels.is_up(container) for container in stack.containers_of(name))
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
    plan.options = flags(detach=True, no_build=not builds, no_recreate=not reasons)
    if keep_scale:
        plan.options += definition.scale_options(scope)
    plan.warnings += await network_loss_warnings(definition, reasons)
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
    containers = stack.containers_of(service)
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
        count = f"{extra} more of " if containers else ""
        origin = "as before" if has_run else "from a new definition"
        plan.effects.append(f"create {count}{stack.name}/{service} {origin}: {describe(definition, service)}")
        if not has_run:
            plan.destroys = True


def describe(definition: Definition, service: str) -> str:
    """What a person should see before a service runs: its image, and what it may use on the host."""
    spec = definition.services[service]
    used = definition.resources(service)
    ports = [_describe_port(port) for port in spec.get("ports", ())]
    mounts = [_describe_mount(mount) for mount in spec.get("volumes", ()) if mount.get("source")]
    mounts += [entry["file"] for entry in (*used["secrets"], *used["configs"]) if "file" in entry]
    mounts += [device for volume in used["volumes"] if (device := volume.get("driver_opts", {}).get("device"))]
    facts = {"image": definition.image(service), "ports": ports, "mounts": mounts}
    host_access = {key: spec.get(key) for key in _HOST_ACCESS_KEYS}
    return ", ".join(_describe_setting(key, value) for key, value in (facts | host_access).items() if value)


def _describe_port(port: dict[str, Any]) -> str:
    return ":".join(str(port[key]) for key in ("host_ip", "published", "target") if key in port)


def _describe_mount(mount: dict[str, Any]) -> str:
    mode = ":ro" if mount.get("read_only") else ""
    return f"{mount['source']}:{mount['target']}{mode}"


def _describe_setting(key: str, value: Any) -> str:
    if value is True:
        return key
    items = value if isinstance(value, list) else [value]
    words = [str(item.get("source") if isinstance(item, dict) else item) for item in items]
    return f"{key} {' '.join(words)}"


async def network_loss_warnings(definition: Definition, recreated: Collection[str]) -> list[str]:
    """Warn about containers outside the project that use the network of a service that will be recreated."""
    if not recreated:
        return []
    stack = definition.stack
    others = [c for c in await stack.engine.containers() if labels.project_of(c) != stack.name]
    return stranded_warnings(stack.containers_of(*recreated), others)


def stranded_warnings(going: Iterable[ContainerSummary], others: Sequence[ContainerSummary]) -> list[str]:
    """Warn about each of `others` that uses the network of a container that is going away."""
    return [
        f"{other.name} uses the network of {container.name}, and will have none until it is recreated."
        for container in going
        for other in others
        if other.host_config.network_mode in (f"container:{container.id}", f"container:{container.name}")
    ]
