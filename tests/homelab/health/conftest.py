from tests.homelab.compose.conftest import project
from tests.homelab.system.conftest import admin, busybox, guest, program, standin, unit
from tests.support.round_trips import round_trips

__all__ = ["admin", "busybox", "guest", "program", "project", "round_trips", "standin", "unit"]
