"""A project's definition as Compose resolves it, and how it differs from what runs."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from opsgate import Completed, Failed, InvalidInput, is_within, suggest, together
from opsgate_homelab.compose import labels, references, secrets
from opsgate_homelab.compose.files import adds_files, check_files
from opsgate_homelab.compose.source import FILE_NAMES, KEPT_BYTES, Source, compose
from opsgate_homelab.compose.stack import Stack

NAMESPACES = ("network_mode", "ipc", "pid")
AS_RESOLVED = ("config", "--format=json")
AS_WRITTEN = (*AS_RESOLVED, "--no-interpolate")

_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')
_DOCKER_SOCKET = "/var/run/docker.sock"


@dataclass
class Definition:
    stack: Stack
    model: dict[str, Any]
    """What `docker compose config` prints."""
    profiles: list[str]
    wanted: list[str]
    """The services that `up` is for: those on by default, and those of a profile that had containers."""
    unset: list[str]
    """Variables that the files use and nothing sets."""
    plain_files: tuple[str, ...]
    """The files that plain Compose would pick in the project's folder."""
    file_digests: dict[str, str]
    """Of every file that Compose read or looked for, by real path."""

    @property
    def services(self) -> dict[str, dict[str, Any]]:
        return dict(self.model.get("services") or {})

    def spec(self, service: str) -> dict[str, Any]:
        """A service's definition as it reaches the engine."""
        return dict(unescaped(_with_api_socket(self.services[service])))

    def declared(self, kind: str) -> dict[str, dict[str, Any]]:
        """The top-level networks, volumes, secrets or configs, by their keys."""
        return dict(unescaped(self.model.get(kind) or {}))

    def select(self, service: str | None) -> list[str]:
        """The services of a comma list; by default, all that are wanted."""
        return self.stack.require_services(service, self.services) if service else self.wanted

    def image(self, service: str) -> str:
        return str(self.services[service].get("image") or f"{self.stack.name}-{service}")

    def is_built(self, service: str) -> bool:
        return "build" in self.services[service]

    def is_pulled(self, service: str) -> bool:
        return not self.is_built(service) and self.services[service].get("pull_policy") != "never"

    def always_pulls(self, service: str) -> bool:
        policy = self.services[service].get("pull_policy", "missing")
        return policy not in ("missing", "if_not_present", "never", "build")

    def replicas(self, service: str) -> int:
        spec = self.services[service]
        return int(spec.get("scale", spec.get("deploy", {}).get("replicas", 1)))

    def borrows_from(self, service: str) -> set[str]:
        """The services whose namespaces or volumes this one shares. It is bound to their containers by id."""
        spec = self.services[service]
        modes = (spec.get(key, "") for key in NAMESPACES)
        names = {mode.removeprefix("service:") for mode in modes if mode.startswith("service:")}
        return (names | {entry.partition(":")[0] for entry in spec.get("volumes_from", ())}) & self.services.keys()

    def borrowers(self, services: Iterable[str]) -> set[str]:
        """The services that share the namespaces or volumes of these, directly or not, and are recreated with them."""
        found: set[str] = set()
        level = set(services)
        while level:
            level = {name for name in self.services if self.borrows_from(name) & level} - found
            found |= level
        return found

    def dependents(self, services: Iterable[str], *, restart_only: bool = False) -> set[str]:
        """The services that name one of these in `depends_on`."""
        wanted = set(services)
        return {
            name
            for name, spec in self.services.items()
            for other, terms in spec.get("depends_on", {}).items()
            if other in wanted and (terms.get("restart") or not restart_only)
        }

    def with_dependencies(self, services: Iterable[str]) -> list[str]:
        """These services, and all that they depend on, directly or not."""
        known = self.services
        found = set(services)
        while True:
            needed = {other for name in found for other in known[name].get("depends_on", ()) if other in known}
            if needed <= found:
                return sorted(found)
            found |= needed

    def resources(self, service: str) -> dict[str, list[dict[str, Any]]]:
        """The top-level networks, volumes, secrets and configs that a service uses."""
        used = {}
        for kind in ("networks", "volumes", "secrets", "configs"):
            declared = self.model.get(kind, {})
            entries = self.services[service].get(kind) or ()
            names = [entry if isinstance(entry, str) else entry.get("source") for entry in entries]
            used[kind] = [declared[name] for name in names if name in declared]
        return used

    def binds(self, service: str) -> list[tuple[str, bool]]:
        """The host's paths that a service mounts, each with whether it may write there."""
        spec, used = self.spec(service), unescaped(self.resources(service))
        found = [(m["source"], not m.get("read_only")) for m in spec.get("volumes", ()) if m.get("type") == "bind"]
        found += [(device, True) for each in used["volumes"] if (device := each.get("driver_opts", {}).get("device"))]
        return found + [(each["file"], False) for each in (*used["secrets"], *used["configs"]) if "file" in each]

    def first_mounted(self, service: str, files: Iterable[str]) -> str | None:
        return next((file for file in files if any(is_within(file, path) for path, _ in self.binds(service))), None)

    def digest(self, service: str) -> str:
        text = json.dumps([self.services[service], self.resources(service)], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    async def changed(self) -> set[str]:
        """The services that have a container which was made from another definition.

        `config --hash` on the files is not the hash that `up` compares. That one is taken after `env_file` has been
        read, and with container ids in place of the services whose namespaces and volumes are shared. So Compose is
        also asked for the hash of the resolved model, and a match with either counts.
        """
        containers = self.stack.containers_of(*self.services)
        if not containers:
            return set()
        resolved = self.model | {"services": {name: self._as_created(name) for name in self.services}}
        from_stdin = self.stack.source.model_copy(update={"files": ("-",)})
        hash_files = self.read("config", "--hash=*")
        # This one may fail. The first alone would at worst call an unchanged service changed.
        hash_resolved = compose(
            self.stack.engine,
            from_stdin,
            ["config", "--hash=*", "--no-consistency", "--no-normalize"],
            self.profiles,
            stdin=json.dumps(resolved, ensure_ascii=False).encode(),
            ok=None,
        )
        answers = await together([hash_files, hash_resolved])
        defined_hashes = {tuple(line.split()) for done in answers for line in done.text.splitlines()}
        running_hashes = {(labels.service_of(c), c.labels.get(labels.HASH, "")) for c in containers}
        return {service for service, _ in running_hashes - defined_hashes}

    def require_variables(self, changed: Iterable[str]) -> None:
        """Refuse to recreate changed services while variables are unset, since Compose would leave those blank."""
        if self.unset and (names := sorted(changed)):
            source = self.stack.source
            env_file = source.env_files[0] if source.env_files else f"{source.folder}/.env"
            raise Failed(
                f"The definition of {', '.join(names)} in {self.stack.name} differs from what runs, and these variables"
                f" are not set: {', '.join(self.unset)}. They may have come from the shell that started it.",
                f"Set them in {env_file}, empty if that is meant.",
            )

    async def read(self, *words: str) -> Completed:
        return await compose(self.stack.engine, self.stack.source, words, self.profiles)

    async def run(self, *words: str, services: Sequence[str]) -> None:
        """Run a long Compose command, and stream its output as progress."""
        context = self.stack.machine.context
        if words[0] == "pull":  # it would print a line for each step of each layer
            words = (*words, "--quiet")
            await context.progress(
                f"Pulling {', '.join(dict.fromkeys(map(self.image, services)))} for {self.stack.name}"
            )
        async with context.stoppable() if words[0] in ("pull", "build") else nullcontext():
            await compose(
                self.stack.engine,
                self.stack.source,
                [*words, "--", *services],
                self.profiles,
                timeout=context.limits.job_timeout,
                max_bytes=KEPT_BYTES,
                on_stdout=context.stream,
                on_stderr=context.stream,
            )

    def scale_options(self, services: Iterable[str]) -> list[str]:
        """Options that stop `up` from undoing a `--scale`."""
        counts = {name: len({c.labels.get(labels.NUMBER) for c in self.stack.containers_of(name)}) for name in services}
        return [f"--scale={name}={count}" for name, count in counts.items() if count not in (0, self.replicas(name))]

    def _as_created(self, service: str) -> dict[str, Any]:
        """A service's definition as `up` hashes it: without `env_file`, and with container ids for shared services."""

        def container(name: str) -> str:
            return next((c.id for c in self.stack.containers_of(name)), name)

        spec = {key: value for key, value in _with_api_socket(self.services[service]).items() if key != "env_file"}
        for key in NAMESPACES:
            if spec.get(key, "").startswith("service:"):
                spec[key] = f"container:{container(spec[key].removeprefix('service:'))}"
        if "volumes_from" in spec:
            entries = (entry.split(":") for entry in spec["volumes_from"])
            spec["volumes_from"] = [e[1] if e[0] == "container" else container(e[0]) for e in entries]
        return spec


def unescaped(value: Any) -> Any:
    """`docker compose config` doubles each `$`."""
    return json.loads(json.dumps(value).replace("$$", "$"))


def _with_api_socket(spec: dict[str, Any]) -> dict[str, Any]:
    """What `up` makes of `use_api_socket`, and `config` does not show."""
    if not spec.get("use_api_socket"):
        return spec
    return spec | {
        "volumes": [*spec.get("volumes", ()), {"type": "bind", "source": _DOCKER_SOCKET, "target": _DOCKER_SOCKET}],
        "environment": {"DOCKER_CONFIG": "/run/secrets/docker", **spec.get("environment", {})},
        "configs": [*spec.get("configs", ()), {"source": "#apisocket", "target": "/run/secrets/docker/config.json"}],
    }


async def read_files_ahead(stack: Stack) -> None:
    """The first reads of `load`."""
    if stack.source.folder and not stack.machine.host.is_local:
        await stack.machine.read_ahead(check_files(stack), references.fetch_files(stack.engine, stack.source))


async def load(
    stack: Stack,
    profiles: Sequence[str] = (),
    services: Sequence[str] = (),
    *,
    added_files: bool = False,
    as_written: bool = False,
) -> Definition:
    """Resolve a project's files, with the profiles of its containers on, and any that `profiles` and `services` add.

    `added_files` takes in those that plain Compose would now read beside them, such as a new override. Services that
    were started from other files than the rest of the project are read from their own. `as_written` reads ahead
    what `describe.as_written` needs.
    """
    await stack.touch()
    await read_files_ahead(stack)
    plain_files = await check_files(stack)
    if added_files and adds_files(stack.source, plain_files):
        stack = stack.read_from(stack.source.model_copy(update={"files": plain_files}))
    if stack.source.files in ((), plain_files):
        await stack.machine.touch(*plain_files)
    public, file_digests = await references.check_references(stack.engine, stack.source)
    forms, rows = [AS_RESOLVED, *([AS_WRITTEN] if as_written else [])], stack.all_containers
    resolving = stack.machine.read_ahead(*(compose(stack.engine, stack.source, form) for form in forms))
    await together([resolving, secrets.learn_containers(stack.engine, rows, rows)])
    model, unset = await _resolve(stack, public, ())
    wanted = set(model.get("services") or ())
    in_use = {*stack.record.services, *services}
    chosen: set[str] = set()
    if profiles or in_use - wanted:
        # No label names the profiles. Two of them may well exclude each other, hence no consistency check.
        full_model, _ = await _resolve(stack, public, ["*"], "--no-consistency")
        profiles_of = {name: spec.get("profiles", []) for name, spec in (full_model.get("services") or {}).items()}
        wanted |= {name for name, its in profiles_of.items() if name in in_use or set(its) & set(profiles)}
        known = {profile for its in profiles_of.values() for profile in its}
        if unknown := sorted(set(profiles) - known):
            raise InvalidInput(f"{stack.name} has no profile {unknown[0]}.", suggest(unknown[0], known))

        def count_unwanted(profile: str) -> int:
            return sum(profile in its for name, its in profiles_of.items() if name not in wanted)

        # Of a service's profiles, turn on the one that brings the fewest other services with it.
        chosen = {min(profiles_of[name], key=count_unwanted) for name in wanted if profiles_of[name]}
        chosen.update(profiles)
        model, unset = await _resolve(stack, public, sorted(chosen))
    if undefined := stack.containers_of(*set(services) - set(model.get("services") or ())):
        own = Source.of(stack.name, undefined)
        if own != stack.source and len(undefined) == len(stack.containers_of(*services)):
            return await load(stack.read_from(own), profiles, services)
    return Definition(stack, model, sorted(chosen), sorted(wanted), unset, plain_files, file_digests)


async def from_model(stack: Stack, model: dict[str, Any], profiles: Sequence[str]) -> Definition:
    """For a plan: a definition that was resolved at another time or on another host. Its files may not be here."""
    services = {name: {k: v for k, v in spec.items() if k != "env_file"} for name, spec in model["services"].items()}
    model = {key: value for key, value in model.items() if not key.startswith("x-")} | {"services": services}
    [file] = stack.source.paths(FILE_NAMES[0])
    draft = ((file, json.dumps(model, ensure_ascii=False).encode()), (*stack.source.paths(".env"), None))
    stack = stack.read_from(stack.source.model_copy(update={"files": (file,), "env_files": (), "draft": draft}))
    public = {stack.name, stack.source.folder, *services, *(spec.get("image", "") for spec in services.values())}
    await secrets.conceal_stack(stack, model, public)
    return Definition(stack, model, list(profiles), sorted(services), [], (), {})


async def _resolve(
    stack: Stack, public: set[str], profiles: Sequence[str], *options: str
) -> tuple[dict[str, Any], list[str]]:
    done = await compose(stack.engine, stack.source, [*AS_RESOLVED, *options], profiles)
    await secrets.conceal_stack(stack, json.loads(done.stdout), public)
    return json.loads(done.stdout), sorted(set(_UNSET.findall(done.error_text)))
