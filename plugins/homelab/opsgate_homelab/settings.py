"""This plugin's section of the config, and the keys that it adds to each host."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from opsgate import HostKeys, HostPaths, LocalPath, Settings
from opsgate_homelab.docker_address import DockerAddress, DockerKey

SYNAPSE_COMPOSE_PATHS = ("/compose", "/mnt/cache/compose", "/mnt/cache/code")
"""synapse-mcp searches these on every host, so one that is missing is nobody's mistake."""

SSHOption = Annotated[str, Field(pattern=r"^\w+[ =].+$")]


class HomelabSettings(Settings):
    ssh_config: LocalPath | None = Field(None, description="Read in place of ~/.ssh/config")
    connect_timeout: float = Field(5, gt=0, le=600, description="Seconds to wait for a host to answer")
    compose_cache_seconds: float = Field(300, ge=0, description="How long a search of compose_paths is reused")

    def private_paths(self) -> list[Path | None]:
        """A ProxyCommand written into ssh_config would run unasked at the next connection."""
        return [self.ssh_config]


class HomelabHost(HostKeys):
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
