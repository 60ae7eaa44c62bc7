"""The two tools. Their actions get a `Machine`, and cover every host unless the call names some."""

from opsgate import BaseHandler, Machine

flux: BaseHandler[Machine] = BaseHandler(
    "flux",
    "Docker, Compose, systemd and host state. Without host, reads cover all hosts and a name is looked up on all.",
    scope="each",
    default_host=None,
)

scout: BaseHandler[Machine] = BaseHandler(
    "scout",
    "Files, commands, logs and ZFS on hosts. A target is host:/path.",
    scope="each",
    default_host=None,
)
