"""The input that several host actions share."""

from opsgate import HostInput, Offset


class EachHostInput(HostInput, Offset):
    pass
