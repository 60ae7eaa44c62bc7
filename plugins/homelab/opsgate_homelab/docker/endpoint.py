"""Where a host's engine listens: from opsgate's config or, on the gateway's machine, from Docker's own settings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from docker.context import Context as DockerContext
from docker.context.config import METAFILE, get_context_id
from docker.errors import ContextException
from docker.utils.config import load_general_config

from opsgate import Failed, Host
from opsgate_homelab.settings import HomelabHost, docker_config_folder

DEFAULT_SOCKET = "/var/run/docker.sock"
CHOOSE_ANOTHER_CONTEXT = (
    "The user can choose another with `docker context use` or DOCKER_CONTEXT, "
    "or set `docker:` on this host to a socket."
)


@dataclass(frozen=True)
class EngineEndpoint:
    address: str
    """A socket's path on the host, or `tcp://NAME:PORT`."""
    certs: Path | None = None
    """For a TCP address only: the folder with ca.pem, cert.pem and key.pem."""
    context: str | None = None
    """The Docker context that it came from."""


def find_endpoint(host: Host) -> EngineEndpoint:
    """The host's `docker` key comes first. After that, `local` follows the order of the `docker` command.

    This reads files, so call it in a thread.
    """
    configured = host.keys(HomelabHost).docker
    if configured.address:
        return EngineEndpoint(configured.address, configured.certs if configured.is_tls else None)
    if not host.is_local:
        return EngineEndpoint(DEFAULT_SOCKET)
    # Docker's manual puts DOCKER_CONTEXT above DOCKER_HOST, but the command itself does not.
    if address := os.environ.get("DOCKER_HOST"):
        return EngineEndpoint(address.removeprefix("unix://") if address.startswith("unix://") else DEFAULT_SOCKET)
    name = os.environ.get("DOCKER_CONTEXT") or _current_context()
    return EngineEndpoint(DEFAULT_SOCKET) if name == "default" else _context_endpoint(name)


def _current_context() -> str:
    """What `docker context use` chose. Like the command, this treats a broken config.json as an empty one."""
    file = docker_config_folder() / "config.json"
    config = load_general_config(str(file)) if os.path.exists(file) else {}
    name = config.get("currentContext") if isinstance(config, dict) else None
    return str(name or "default")


def _context_endpoint(name: str) -> EngineEndpoint:
    """`local` is this machine, so a context that leads to another one is passed over, as such a DOCKER_HOST is."""
    address = _context_address(name)
    if address.startswith("unix://"):
        return EngineEndpoint(address.removeprefix("unix://"), context=name)
    return EngineEndpoint(DEFAULT_SOCKET)


def _context_address(name: str) -> str:
    """Read from the context's own file.

    The package's `ContextAPI` cannot be told the folder. When there is no config.json yet, as after a first
    `docker context create`, it ignores DOCKER_CONFIG and may look for contexts in the working folder.
    """
    file = docker_config_folder() / "contexts" / "meta" / get_context_id(name) / METAFILE
    try:
        endpoint = json.loads(file.read_bytes())["Endpoints"]["docker"]
        return str(DockerContext(name, endpoints={"docker": endpoint}).Host)
    except FileNotFoundError:
        raise Failed(
            f"The Docker context {name} does not exist in {docker_config_folder()}.", CHOOSE_ANOTHER_CONTEXT
        ) from None
    except (OSError, ValueError, LookupError, TypeError, ContextException) as error:
        raise Failed(f"The Docker context {name} cannot be read from {file}.", CHOOSE_ANOTHER_CONTEXT) from error
