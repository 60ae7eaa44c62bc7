"""The input that several host actions share."""

from opsgate import HostInput, Offset


class EachHost(HostInput, Offset):
    pass
