"""The input that several log actions share."""

from opsgate import HostInput
from opsgate_homelab.logs.lines import LogInput


class LastLinesInput(HostInput, LogInput):
    pass
