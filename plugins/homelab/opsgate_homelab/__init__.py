"""The homelab plugin: the tools `flux` and `scout`, and the SSH transport."""

from opsgate import Executor, Host, Plugin, load_actions
from opsgate_homelab import tools
from opsgate_homelab.settings import HomelabHost, HomelabSettings

load_actions("opsgate_homelab.flux")
load_actions("opsgate_homelab.scout")


def _transport(host: Host, settings: HomelabSettings) -> Executor:
    from opsgate_homelab.ssh.executor import SSHExecutor  # asyncssh takes 0.3 s to import

    return SSHExecutor(host, settings)


plugin = Plugin(
    "homelab", [tools.flux, tools.scout], settings=HomelabSettings, host_keys=HomelabHost, transport=_transport
)
