"""Which settings of a service differ from its container's, from what to what.

Compose keeps only a hash of the old definition, so the old values are the engine's.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from opsgate import MASK
from opsgate_homelab.compose.describe import HOOKS, HOST_ACCESS_KEYS, Written, command_text, describe_port
from opsgate_homelab.compose.drift import from_to, own_labels, prefixed
from opsgate_homelab.compose.survey import Survey, attached_files
from opsgate_homelab.docker.models import Container

Settings = dict[str, Any]

# Compose's name for each setting that reaches the engine as it is, and the engine's.
_HOST_CONFIG = {
    "privileged": "Privileged",
    "read_only": "ReadonlyRootfs",
    "init": "Init",
    "userns_mode": "UsernsMode",
    "cap_add": "CapAdd",
    "cap_drop": "CapDrop",
    "group_add": "GroupAdd",
    "dns": "Dns",
    "dns_search": "DnsSearch",
    "cpu_shares": "CpuShares",
    "cpuset": "CpusetCpus",
    "oom_score_adj": "OomScoreAdj",
    "sysctls": "Sysctls",
}
_CONFIG = {"user": "User", "working_dir": "WorkingDir", "stop_signal": "StopSignal", "tty": "Tty"}
_COMMANDS = {"command": "Cmd", "entrypoint": "Entrypoint"}
_HEALTH_TIMES = {"interval": "Interval", "timeout": "Timeout", "start_period": "StartPeriod"}
_COVERED = {
    *(*_HOST_CONFIG, *_CONFIG, *_COMMANDS, *HOOKS, *HOST_ACCESS_KEYS),
    *("image", "environment", "env_file", "labels", "ports", "volumes", "networks", "configs", "secrets", "restart"),
    *("mem_limit", "mem_reservation", "cpus", "healthcheck", "stop_grace_period", "container_name", "hostname"),
    *("build", "pull_policy", "scale", "depends_on", "profiles", "develop"),
}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def differences(survey: Survey, written: Written, service: str) -> list[str]:
    definition, container = survey.definition, survey.now.containers_of(service)[0]
    spec = definition.spec(service)
    image = survey.images.get(container.image_id) or survey.images.get(definition.image(service))
    defaults = (image.raw.get("Config") or {}) if image else {}
    new = _defined(survey, service, spec)
    old, inherited = _running(container, spec), _from_image(defaults)
    old = {key: value for key, value in old.items() if key in new or inherited.get(key) != value}
    for settings in (old, new):  # a label may hold a secret
        definition.stack.machine.context.conceal({key: str(value) for key, value in settings.items() if value})
    found = [
        *from_to(old, new),
        *_variables(survey, container, spec, defaults),
        *_commands(container, spec, written.get(service, {}), defaults),
        *_mounts(survey, container, service, defaults),
    ]
    if others := {key: value for key, value in spec.items() if key not in _COVERED and value}:
        masked = definition.stack.machine.context.mask(json.dumps(others, ensure_ascii=False))
        found.append(f"perhaps also {masked}, whose old values are not known")
    return found


def _defined(survey: Survey, service: str, spec: Settings) -> Settings:
    networks = survey.definition.declared("networks")
    resources = spec.get("deploy", {}).get("resources", {})
    limits, check = resources.get("limits", {}), spec.get("healthcheck", {})
    settings = {
        key: _plain(spec[key]) for key in (*_HOST_CONFIG, *_CONFIG, "container_name", "hostname") if key in spec
    }
    settings |= {f"healthcheck.{key}": _duration(_seconds(check[key])) for key in _HEALTH_TIMES if key in check}
    settings |= {"healthcheck.retries": check["retries"]} if "retries" in check else {}
    return {
        "image": survey.definition.image(service),
        **settings,
        "mem_limit": _size(limits.get("memory") or spec.get("mem_limit")),
        "mem_reservation": _size(resources.get("reservations", {}).get("memory") or spec.get("mem_reservation")),
        "cpus": round(float(limits.get("cpus") or spec.get("cpus") or 0), 3),
        "restart": spec.get("deploy", {}).get("restart_policy") or spec.get("restart", "no"),
        "stop_grace_period": _duration(int(_seconds(spec.get("stop_grace_period", "")))),
        "ports": _plain([describe_port(port) for port in spec.get("ports", ())]),
        "networks": _plain([networks[key]["name"] for key in spec.get("networks") or ()]),
        **own_labels(spec.get("labels", {})),
    }


def _running(container: Container, spec: Settings) -> Settings:
    host, config = container.raw["HostConfig"], container.raw["Config"]
    policy = host.get("RestartPolicy") or {}
    restart = policy.get("Name") or "no"
    ports = [
        {"host_ip": each["HostIp"], "published": each["HostPort"], "target": port, "protocol": protocol}
        for key, bindings in (host.get("PortBindings") or {}).items()
        for port, protocol in [key.split("/")]
        for each in bindings or ()
    ]
    names = {"container_name": container.name, "hostname": config.get("Hostname")}
    return {
        "image": container.config.image,
        **{key: _plain(host.get(name)) for key, name in _HOST_CONFIG.items()},
        **{key: value for key, value in names.items() if key in spec},
        "mem_limit": _size(host.get("Memory")),
        "mem_reservation": _size(host.get("MemoryReservation")),
        "cpus": round(host.get("NanoCpus", 0) / 1e9, 3),
        "restart": f"{restart}:{policy['MaximumRetryCount']}" if policy.get("MaximumRetryCount") else restart,
        "stop_grace_period": _duration(container.config.stop_timeout or 0),
        "ports": _plain(list(map(describe_port, ports))),
        "networks": _plain([name for name in container.network_settings.networks if name != spec.get("network_mode")]),
        **_from_image(config),
    }


def _from_image(config: Settings) -> Settings:
    """The settings that a container inherits from its image, unless its definition has them."""
    check = config.get("Healthcheck") or {}
    health = {key: _duration(check.get(name, 0) / 1e9) for key, name in _HEALTH_TIMES.items()}
    return {
        **{key: config.get(name) for key, name in _CONFIG.items()},
        **prefixed("healthcheck", health | {"retries": check.get("Retries")}),
        **own_labels(config.get("Labels") or {}),
    }


def _variables(survey: Survey, container: Container, spec: Settings, defaults: Settings) -> list[str]:
    context = survey.definition.stack.machine.context
    new = {name: value for name, value in spec.get("environment", {}).items() if value is not None}
    old, inherited = _by_name(container.config.env), _by_name(defaults.get("Env") or ())
    old = {name: value for name, value in old.items() if name in new or inherited.get(name) != value}
    context.conceal(old)
    context.conceal(new)

    def shown(name: str, value: str | None) -> str:
        """With its name beside it, a secret is masked even if it is too short to be known by its value."""
        if value is None:
            return "unset"
        return context.mask(f"{name}={value}").partition("=")[2] if value else "empty"

    changed = [name for name in {**new, **old} if old.get(name) != new.get(name)]
    return [f"variable {name} from {shown(name, old.get(name))} to {shown(name, new.get(name))}" for name in changed]


def _by_name(entries: Iterable[str]) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _commands(container: Container, spec: Settings, written: Settings, defaults: Settings) -> list[str]:
    """The engine has an old command with its variables filled in, so it is shown only where the new one has none."""

    def commands(config: Settings) -> Settings:
        test = (config.get("Healthcheck") or {}).get("Test")
        return {key: config.get(name) for key, name in _COMMANDS.items()} | {"healthcheck": test}

    def defined(service: Settings) -> Settings:
        return {key: service.get(key) for key in _COMMANDS} | {
            "healthcheck": service.get("healthcheck", {}).get("test")
        }

    old, inherited, found = commands(container.raw["Config"]), commands(defaults), []
    for key, new in defined(spec).items():
        if (old[key] or None) == (new or None) or (new is None and old[key] == inherited[key]):
            continue
        text = command_text(defined(written)[key] or MASK) if new else "unset"
        is_plain = new and text != MASK and "$" not in text.replace("$$", "")
        found.append(f"{key} from {command_text(old[key]) or 'unset'} to {text}" if is_plain else f"{key} to {text}")
    return found


def _mounts(survey: Survey, container: Container, service: str, defaults: Settings) -> list[str]:
    """Mounts that come, go or turn read-only. A volume that takes another's place is `drift`'s to report."""
    definition = survey.definition
    spec, volumes = definition.spec(service), definition.declared("volumes")
    mounts = {mount.destination: mount for mount in container.mounts if mount.type in ("bind", "volume")}
    old = {path: (m.name or m.source) + ("" if m.writable else ":ro") for path, m in mounts.items()}
    new, kept = {}, set(attached_files(definition, service))
    for mount in spec.get("volumes", ()):
        path, source = mount["target"].rstrip("/"), mount.get("source")
        name = volumes[source]["name"] if source in volumes else source
        if not name or (source in volumes and path in mounts and mounts[path].name not in ("", name)):
            kept.add(path)
        else:
            new[path] = name + (":ro" if mount.get("read_only") else "")
    kept |= set(old if spec.get("volumes_from") else defaults.get("Volumes") or ()) - set(new)
    old = {path: source for path, source in old.items() if path not in kept}
    return [f"the mount at {difference}" for difference in from_to(old, new)]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return " ".join(sorted(str(item).removeprefix("CAP_") for item in value)) if isinstance(value, list) else value


def _size(value: str | int | None) -> str:
    count = int(value or 0)
    for unit, size in (("g", 2**30), ("m", 2**20), ("k", 2**10), ("", 1)):
        if count and count % size == 0:
            return f"{count // size}{unit}"
    return ""


def _seconds(duration: str) -> float:
    """Of a time as Go writes it: `1m30s`."""
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([\d.]+)(ms|µs|ns|h|m|s)", duration))


def _duration(seconds: float) -> str:
    return f"{seconds:g}s" if seconds else ""
