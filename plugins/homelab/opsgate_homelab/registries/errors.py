"""Why a registry gave no answer. Each message is a clause about the registry, such as "it wants a login"."""

from opsgate import Failed


class RegistryError(Failed):
    """A registry did not give what it was asked for."""


class NoConnection(RegistryError):
    """It cannot be reached, so other requests need not try."""
