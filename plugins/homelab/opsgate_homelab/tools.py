"""The two tools. Their actions get a `Machine`, and cover every host unless the call names some."""

from opsgate import Action, BaseHandler, Host, Machine
from opsgate_homelab.settings import HomelabHost


class Flux(BaseHandler[Machine]):
    def covers(self, host: Host, action: Action) -> bool:
        return not (action.action in ("container", "compose", "docker") and host.keys(HomelabHost).docker.is_off)


flux = Flux(
    "flux",
    "Docker, Compose, systemd and host state. Without host, reads cover all hosts and a name is looked up on all.",
    actions_in="opsgate_homelab.actions.flux",
    scope="each",
    default_host=None,
)

scout: BaseHandler[Machine] = BaseHandler(
    "scout",
    "Files, commands, logs and ZFS on hosts. A target is host:/path.",
    actions_in="opsgate_homelab.actions.scout",
    scope="each",
    default_host=None,
)
