"""This plugin's section of the config, and the keys that it adds to each host."""

import os
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from opsgate import HostKeys, HostPaths, LocalPath, Machine, Settings

SYNAPSE_COMPOSE_PATHS = ("/compose", "/mnt/cache/compose", "/mnt/cache/code")
"""synapse-mcp searches these on every host, so opsgate does not warn when one of them is missing."""

SSHOption = Annotated[str, Field(pattern=r"^\w+[ =].+$")]

VariableName = Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")]

TLS_PORT = 2376


def docker_config_folder() -> Path:
    """Where the `docker` command on the gateway's machine keeps its settings and contexts."""
    return Path(os.path.abspath(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")))


class DockerAddress(Settings):
    """Written as a socket's path, as `false`, or as a mapping of `address` and `certs`."""

    address: str | Literal[False] | None = Field(None, description="A socket on the host, or tcp://NAME:PORT for TLS")
    certs: LocalPath | None = Field(None, description="For TLS: the folder that holds ca.pem, cert.pem and key.pem")

    @field_validator("address", mode="before")
    @classmethod
    def _is_an_address(cls, value: Any) -> str | Literal[False] | None:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if text.lower() in ("false", "no", "off"):
            return False
        if text.lower() in ("true", "yes", "on"):
            return None
        if text.removeprefix("unix://").startswith("/"):
            return text.removeprefix("unix://")
        url = urlsplit(text)
        if url.scheme not in ("tcp", "https") or not url.hostname:
            raise ValueError("must be a socket's full path, false, or {address: tcp://NAME:2376, certs: FOLDER}")
        return f"tcp://{url.netloc}" if url.port else f"tcp://{url.netloc}:{TLS_PORT}"

    @model_validator(mode="after")
    def _has_certs(self) -> "DockerAddress":
        if self.is_tls and not self.certs:
            raise ValueError("a TCP address needs TLS: write {address: tcp://NAME:2376, certs: FOLDER}")
        return self

    @property
    def is_off(self) -> bool:
        return self.address is False

    @property
    def is_tls(self) -> bool:
        return str(self.address).startswith("tcp://")


DockerKey = Annotated[
    DockerAddress,
    BeforeValidator(lambda given: given if isinstance(given, dict | DockerAddress) else {"address": given}),
]


class Keep(Settings):
    """As for `restic forget --keep-daily` and the rest."""

    last: int = Field(0, ge=0, description="The newest so many")
    hourly: int = Field(0, ge=0, description="The last of each of so many hours")
    daily: int = Field(0, ge=0, description="Of so many days")
    weekly: int = Field(0, ge=0, description="Weeks")
    monthly: int = Field(0, ge=0, description="Months")
    yearly: int = Field(0, ge=0, description="Years")

    def options(self) -> list[str]:
        return [f"--keep-{period}={count}" for period, count in self if count]


class BackupSettings(Settings):
    repository: str | None = Field(None, description="A folder on the host, or a restic URL such as rest:https://...")
    password: SecretStr | None = Field(None, description='Best written as "{{secret:NAME}}"')
    env: dict[VariableName, SecretStr] = Field(default_factory=dict, description="For restic, such as a login")
    keep: Keep = Field(default_factory=Keep, description="What backup.prune keeps: last, hourly, daily, weekly, ...")
    exclude: HostPaths = Field(default_factory=list, description="Folders and files that are never copied or restored")
    overdue_days: float = Field(8, gt=0, description="Triage reports a stack whose last backup is older")

    @field_validator("repository")
    @classmethod
    def _is_a_place(cls, repository: str) -> str:
        if "{{" in repository:
            raise ValueError("takes no secret; put a login in `env`, as RESTIC_REST_USERNAME and RESTIC_REST_PASSWORD")
        if not re.match(r"/|[a-z0-9]+:", repository):
            raise ValueError("must be a full path on the host, or a URL such as rest:https://NAME/PATH")
        return repository.removeprefix("local:")


class HomelabSettings(Settings):
    ssh_config: LocalPath | None = Field(None, description="Read in place of ~/.ssh/config")
    connect_timeout: float = Field(5, gt=0, le=600, description="Seconds to wait for a host to answer")
    compose_cache_seconds: float = Field(300, ge=0, description="How long a search of compose_paths is reused")
    backup: BackupSettings = Field(default_factory=BackupSettings, description="Where and how stacks are backed up")

    def private_paths(self) -> list[Path | None]:
        """A ProxyCommand written into ssh_config would run unasked at the next connection.

        A Docker context holds TLS keys, and decides which engine is sent the user's registry logins.
        """
        return [self.ssh_config, docker_config_folder() / "contexts"]


class Wake(Settings):
    mac: str = Field(pattern=r"^[0-9A-Fa-f]{2}([:-]?[0-9A-Fa-f]{2}){5}$", description="Such as 02:00:00:00:00:01")
    via: str | None = Field(None, description="The host that sends the packet. Default: the gateway's machine")
    address: IPv4Address = Field(IPv4Address("255.255.255.255"), description="Where the packet goes")
    port: int = Field(9, ge=1, le=65535, description="Its UDP port")


class HomelabHost(HostKeys):
    gives_way: ClassVar = ("description", "backup", "wake")

    description: str = Field("", max_length=200, description="What it is for, as `map` and `nodes` show it")
    backup: BackupSettings = Field(default_factory=BackupSettings, description="Overrides plugins.homelab.backup")
    wake: Wake | None = Field(None, description="Wake-on-LAN: mac, and optionally via, address and port")
    compose_paths: HostPaths = Field(default_factory=list, description="Folders to search for Compose projects")
    docker: DockerKey = Field(
        default_factory=DockerAddress, description="The engine's socket, {address, certs} for TLS, or false"
    )
    ssh_config: LocalPath | None = Field(None, description="Read in place of plugins.homelab.ssh_config")
    ssh_options: list[SSHOption] = Field(default_factory=list, description="As for `ssh -o`, such as ProxyJump=gate")

    def default_roots(self) -> list[str]:
        return self.compose_paths

    def private_paths(self) -> list[Path | None]:
        return [self.ssh_config, self.docker.certs]


def backup_settings(machine: Machine) -> BackupSettings:
    """A host's own keys win, and its `exclude` adds to the common one."""
    common, own = machine.context.settings(HomelabSettings).backup, machine.host.keys(HomelabHost).backup
    given = {name: getattr(own, name) for name in own.model_fields_set}
    return common.model_copy(update=given | {"exclude": [*common.exclude, *own.exclude]})
