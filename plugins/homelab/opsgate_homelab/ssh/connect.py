"""Opening a connection, and saying why one could not be opened."""

import os
from typing import Any

import asyncssh

from opsgate import Host, Unreachable
from opsgate_homelab.settings import HomelabSettings


async def connect(host: Host, settings: HomelabSettings) -> asyncssh.SSHClientConnection:
    config = settings.ssh_config or os.path.expanduser("~/.ssh/config")
    given: dict[str, Any] = {"username": host.user, "port": host.port}
    given["client_keys"] = [str(host.identity_file)] if host.identity_file else None
    try:
        return await asyncssh.connect(
            host.address or host.name,
            config=[config] if os.path.exists(config) else None,
            connect_timeout=settings.connect_timeout,
            keepalive_interval=settings.connect_timeout,
            keepalive_count_max=2,
            **{key: value for key, value in given.items() if value is not None},
        )
    except TimeoutError as error:
        hint = "Check that it is up, or raise plugins.homelab.connect_timeout."
        raise Unreachable(f"{host.name} did not answer within {settings.connect_timeout:g} s.", hint) from error
    except asyncssh.HostKeyNotVerifiable as error:
        hint = f"Ask the user to check it and run `opsgate trust {host.name}`."
        raise Unreachable(f"The host key of {host.name} is unknown or has changed.", hint) from error
    except (asyncssh.Error, OSError, ValueError) as error:
        hint = f"Check that `ssh {host.address or host.name}` works."
        raise Unreachable(f"Cannot connect to {host.name}: {error}", hint) from error
